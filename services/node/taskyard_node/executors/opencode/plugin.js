// `opencode run` says nothing until the model answers, and retries in silence for as long as a provider
// asks. This plugin adds the events that the node needs to stop it.
import { writeSync } from "node:fs";

export const Taskyard = async () => {
  // OpenCode exits without waiting for a full pipe, which would lose its last events.
  process.stdout.write = (text, ...rest) => {
    for (let left = Buffer.from(text); left.length; ) {
      try {
        left = left.subarray(writeSync(1, left));
      } catch (error) {
        if (error.code !== "EAGAIN") throw error;
        Bun.sleepSync(5);
      }
    }
    rest.find((each) => typeof each === "function")?.();
    return true;
  };
  const emit = (event) => process.stdout.write(JSON.stringify(event) + "\n");
  const send = globalThis.fetch;
  let status = null;
  let lastSign = 0;

  globalThis.fetch = Object.assign(async (...request) => {
    status = null;
    const response = await send(...request);
    status = response.ok ? null : response.status;
    return response;
  }, send);

  return {
    "chat.params": async ({ model }) => {
      emit({ type: "model", name: model.id, id: model.api.id, efforts: Object.keys(model.variants ?? {}) });
    },
    event: async ({ event: { type, properties } }) => {
      if (type === "session.created" && !properties.info.parentID) {
        emit({ type: "session", sessionID: properties.info.id });
      } else if (type === "session.status" && properties.status.type === "retry") {
        const { attempt, message, next } = properties.status;
        emit({ type: "retry", attempt, message, status, seconds: (next - Date.now()) / 1000 });
      } else if (type === "message.part.updated" && properties.part.type === "step-finish") {
        emit({ type: "usage", part: properties.part }); // Subagents' calls too, which `run` leaves out.
      } else if (type.startsWith("message.part.") && Date.now() - lastSign > 1000) {
        lastSign = Date.now();
        emit({ type: "alive" });
      }
    },
  };
};
