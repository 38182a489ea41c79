// A node with one executor, "shout". See docs/how-to/other-languages.md.
import { readFileSync } from "node:fs";
import { hostname } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { credentials } from "@grpc/grpc-js";
import { NodeOffer, NodeServiceClient } from "./gen/taskyard/v1/node_service.js";
import { type Executor, TaskyardNode } from "./node.js";

/** Capitalises the prompt line by line. The payload's `seconds` makes each line take that long. */
const shout: Executor = async ({ spec, amendments, signal, leased, progress, log }) => {
  const lines = [spec.prompt, ...amendments].join("\n").split("\n");
  progress("shouting");
  const shouted = [];
  for (const line of lines) {
    await leased();
    await sleep(1000 * Number(spec.payload?.seconds ?? 0), undefined, { signal });
    shouted.push(line.toUpperCase());
  }
  await log(`Shouted ${lines.length} lines`);
  return shouted.join("\n");
};

const env = process.env;
const address = env.TASKYARD_ADDRESS ?? "127.0.0.1:7420";

async function main(): Promise<void> {
  if (!env.TASKYARD_TLS_CA && !/^(127\.[\d.]+|localhost|\[::1\]):\d+$/.test(address)) {
    throw new Error(`${address} is beyond loopback: set TASKYARD_TLS_CA, or the token travels in the clear`);
  }
  const client = new NodeServiceClient(
    address,
    env.TASKYARD_TLS_CA ? credentials.createSsl(readFileSync(env.TASKYARD_TLS_CA)) : credentials.createInsecure(),
    { "grpc.keepalive_time_ms": 3000, "grpc.keepalive_timeout_ms": 3000, "grpc.max_reconnect_backoff_ms": 2000 },
  );
  const offer = NodeOffer.create({
    id: env.TASKYARD_NODE_ID ?? `typescript-${hostname()}`.slice(0, 64),
    name: hostname(),
    kind: "typescript-example/1",
    slots: 4,
    cost: 1,
    executors: [{ name: "shout", kind: "typescript" }],
  });
  const node = new TaskyardNode(client, env.TASKYARD_NODE_TOKEN ?? "", offer, shout);
  // A second signal ends the process at once.
  process.once("SIGINT", () => node.leave()).once("SIGTERM", () => node.leave());
  await node.run();
}

main().then(
  () => process.exit(0),
  (error) => {
    console.error(error.message);
    process.exit(1);
  },
);
