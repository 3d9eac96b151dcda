// CopilotKit's core, used as its React chat uses it. The URL is a runtime's or an AG-UI agent's.
const kit = require("@copilotkit/core");
const { HttpAgent } = require(require.resolve("@ag-ui/client", { paths: [require.resolve("@copilotkit/core")] }));
const { randomUUID } = require("node:crypto");

(async () => {
  const [url, user] = process.argv.slice(2);
  globalThis.window = { location: new URL(url) }; // without one it does not look for a runtime
  const source = url.includes("/ag-ui")
    ? { agents__unsafe_dev_only: { default: new HttpAgent({ url }) } }
    : { runtimeUrl: url };
  const core = new kit.CopilotKitCore({ ...source, headers: { "X-User": user } });
  const errors = [];
  core.subscribe({ onError: ({ error }) => void errors.push(error.message) });
  while (!core.getAgent("default")) await new Promise((resolve) => setTimeout(resolve, 2));
  const agent = core.getAgent("default");
  agent.threadId = "s";

  const shown = () => agent.messages.map((m) => [m.role, m.content || m.toolCalls?.[0].function.name]);
  const run = (more) => core.runAgent({ agent, ...more }).then(shown);
  require("./driven.cjs")({
    core,
    agent,
    errors,
    shown,
    run,
    connect: () => core.connectAgent({ agent }).then(shown),
    stop: () => core.stopAgent({ agent }),
    send(content) {
      agent.addMessage({ id: randomUUID(), role: "user", content });
      return run();
    },
    regenerate() {
      agent.setMessages(agent.messages.slice(0, agent.messages.findLastIndex((m) => m.role === "user") + 1));
      return run();
    },
    resolve(payload) {
      const decision = kit.ɵgetAgentInterruptState(agent).resolve(payload, undefined, agent.messages);
      for (const result of decision.toolResults) agent.addMessage({ id: randomUUID(), role: "tool", ...result });
      globalThis.resume = decision.resume;
      return run({ resume });
    },
  });
})();
