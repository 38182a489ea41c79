// The node's side of docs/reference/node-protocol.md. Its headings are quoted where they apply.
import { EventEmitter, once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { type ClientDuplexStream, Metadata, type ServiceError, status } from "@grpc/grpc-js";
import type { Duration } from "./gen/google/protobuf/duration.js";
import { LogKind } from "./gen/taskyard/v1/log.js";
import {
  AppendLogsRequest,
  type Assignment,
  AttemptResult,
  ConnectRequest,
  type ConnectResponse,
  type DeepPartial,
  type NodeOffer,
  type NodeServiceClient,
} from "./gen/taskyard/v1/node_service.js";
import { FailureCode, TaskSpec } from "./gen/taskyard/v1/task.js";

export interface Run {
  spec: TaskSpec;
  amendments: string[];
  /** Aborted when the attempt has ended for any reason. */
  signal: AbortSignal;
  /** Await this before each step with an effect. It waits while the node has no lease. */
  leased(): Promise<void>;
  progress(step: string): void;
  log(text: string): Promise<void>;
}
export type Executor = (run: Run) => Promise<string>;

interface Attempt {
  assignment: Assignment;
  abort: AbortController;
  secondsLeft: number;
}
type Outcome = DeepPartial<AttemptResult>;

const HOPELESS = [
  status.UNAUTHENTICATED,
  status.PERMISSION_DENIED,
  status.INVALID_ARGUMENT,
  status.FAILED_PRECONDITION,
  status.ALREADY_EXISTS,
];
const TICK_SECONDS = 0.25;
const PATIENCE_SECONDS = 10;

const now = () => performance.now() / 1000;
const seconds = (duration?: Duration) => (duration ? duration.seconds + duration.nanos / 1e9 : 0);
const failure = (code: FailureCode, message: string): Outcome => ({ failure: { code, message } });

export class TaskyardNode {
  private readonly metadata = new Metadata();
  // Both by attempt token. Together they are what the node holds.
  private readonly running = new Map<string, Attempt>();
  private readonly unacknowledged = new Map<string, AttemptResult>();
  private readonly events = new EventEmitter().setMaxListeners(0);
  private stream?: ClientDuplexStream<ConnectRequest, ConnectResponse>;
  private beat?: () => void;
  private leaseEnd = 0;
  private everRegistered = false;
  private leaving = false;

  constructor(
    private readonly client: NodeServiceClient,
    token: string,
    private readonly offer: NodeOffer,
    private readonly executor: Executor,
  ) {
    this.metadata.set("authorization", `Bearer ${token}`);
  }

  /** Resolves after `leave`, and rejects if the gateway refuses this node. */
  async run(): Promise<void> {
    const ticking = setInterval(() => this.tick(), 1000 * TICK_SECONDS);
    try {
      await Promise.race([this.stayConnected(), once(this.events, "left")]);
    } finally {
      clearInterval(ticking);
      this.stream?.cancel();
    }
  }

  /** "Stopping". */
  leave(): void {
    this.leaving = true;
    this.send({ leaving: true });
    this.handBack("The node is shutting down");
    this.beat?.();
    setTimeout(() => this.events.emit("left"), 1000 * PATIENCE_SECONDS).unref();
  }

  /** "Reconnecting". */
  private async stayConnected(): Promise<never> {
    for (;;) {
      const error = await this.converse();
      if (error && HOPELESS.includes(error.code)) throw new Error(error.details);
      console.error(`disconnected: ${error?.details ?? "the stream ended"}`);
      await sleep(200 + 800 * Math.random());
    }
  }

  /** One stream, from its registration to its end. */
  private converse(): Promise<ServiceError | undefined> {
    const stream = (this.stream = this.client.connect(this.metadata));
    const sentAt = new Map([[0, now()]]); // By heartbeat number, those without an answer.
    let beats = 0;
    let assignmentsReceived = 0;
    let beating: NodeJS.Timeout | undefined;
    const beat = (this.beat = () => {
      sentAt.set(++beats, now());
      this.send({ heartbeat: { number: beats, held: this.held(), assignmentsReceived } });
    });
    const watching = setInterval(() => {
      if (now() - Math.min(...sentAt.values()) > PATIENCE_SECONDS) stream.cancel();
    }, 1000);

    const register = { protocolVersion: 1, offer: this.offer, held: this.held(), reconnected: this.everRegistered };
    const claim = this.leaving ? 0 : this.offer.slots - this.running.size;
    this.send({ register, claim, leaving: this.leaving });
    for (const result of this.unacknowledged.values()) this.send({ results: [result] });

    stream.on("data", (response: ConnectResponse) => {
      if (response.registered) {
        console.error("registered");
        this.everRegistered = true;
        beating = setInterval(beat, 1000 * seconds(response.registered.heartbeatInterval));
      }
      assignmentsReceived += response.assignments.length;
      this.receive(response);
      // "The lease": after the cancels, so that a superseded attempt never wakes.
      const { lease } = response;
      const sent = lease && sentAt.get(lease.heartbeatNumber);
      if (!lease || sent === undefined) return;
      for (const number of sentAt.keys()) if (number <= lease.heartbeatNumber) sentAt.delete(number);
      this.leaseEnd = sent + 0.9 * seconds(lease.duration);
      this.events.emit("lease");
      if (this.leaving && !this.held().length) this.events.emit("left");
    });
    return new Promise<ServiceError | undefined>((resolve) => {
      stream.on("error", resolve).on("end", resolve);
    }).finally(() => {
      clearInterval(beating);
      clearInterval(watching);
      this.stream = undefined;
    });
  }

  private receive(response: ConnectResponse): void {
    for (const token of [...response.accepted, ...response.refused, ...response.cancels]) {
      this.unacknowledged.delete(token);
      this.end(token);
    }
    for (const assignment of response.assignments) this.start(assignment);
    if (response.handBack) this.handBack("An operator drained the node");
    if (this.leaving) this.handBack("The node is shutting down");
  }

  /** "Running an assignment". */
  private start(assignment: Assignment): void {
    const { taskId, attemptToken, amendments, spec = TaskSpec.create() } = assignment;
    const abort = new AbortController();
    const { signal } = abort;
    this.running.set(attemptToken, { assignment, abort, secondsLeft: seconds(spec.timeout) || 3600 });
    if (assignment.guard) {
      return this.end(attemptToken, failure(FailureCode.FAILURE_CODE_GUARD_HELD, "This node has no prompt guard"));
    }
    if (spec.outputSchema) {
      return this.end(attemptToken, failure(FailureCode.FAILURE_CODE_INVALID_TASK, "This node checks no schema"));
    }
    let logged = 0;
    const run: Run = {
      spec,
      amendments,
      signal,
      leased: async () => {
        while (now() >= this.leaseEnd) await once(this.events, "lease", { signal });
        signal.throwIfAborted();
      },
      progress: (step) => this.send({ updates: [{ taskId, attemptToken, progress: { step } }] }),
      // A log that cannot be stored is no reason to fail the task.
      log: (text) => {
        const entries = [{ kind: LogKind.LOG_KIND_TEXT, time: new Date(), text }];
        const request = AppendLogsRequest.create({ chunks: [{ taskId, attemptToken, firstIndex: logged, entries }] });
        const deadline = Date.now() + 1000 * PATIENCE_SECONDS;
        logged += entries.length;
        return new Promise((resolve) => this.client.appendLogs(request, this.metadata, { deadline }, () => resolve()));
      },
    };
    this.executor(run).then(
      (output) => this.end(attemptToken, { result: { output }, amendmentsSeen: amendments.length }),
      (error) => this.end(attemptToken, failure(FailureCode.FAILURE_CODE_EXECUTOR_FAILED, String(error))),
    );
  }

  /** "Results". Frees the attempt's slot, and reports the outcome if there is one. Only the first call counts. */
  private end(attemptToken: string, outcome?: Outcome): void {
    const attempt = this.running.get(attemptToken);
    if (!attempt) return;
    this.running.delete(attemptToken);
    attempt.abort.abort();
    const { taskId } = attempt.assignment;
    const results = outcome ? [AttemptResult.create({ ...outcome, taskId, attemptToken })] : [];
    for (const result of results) this.unacknowledged.set(attemptToken, result);
    this.send({ results, claim: this.leaving ? 0 : 1 });
  }

  private handBack(reason: string): void {
    for (const token of this.running.keys()) this.end(token, failure(FailureCode.FAILURE_CODE_HANDED_BACK, reason));
  }

  /** Time without a lease counts toward no timeout. */
  private tick(): void {
    if (now() >= this.leaseEnd) return;
    for (const [token, attempt] of this.running) {
      attempt.secondsLeft -= TICK_SECONDS;
      if (attempt.secondsLeft < 0) this.end(token, failure(FailureCode.FAILURE_CODE_TIMEOUT, "It ran past its timeout"));
    }
  }

  private held() {
    const running = [...this.running.values()].map((attempt) => attempt.assignment);
    return [...running, ...this.unacknowledged.values()].map(({ taskId, attemptToken }) => ({ taskId, attemptToken }));
  }

  /** Without a stream it goes nowhere, since a new stream restates everything. */
  private send(request: DeepPartial<ConnectRequest>): void {
    this.stream?.write(ConnectRequest.create(request));
  }
}
