// The AI SDK's chat and transport, with a plain object where `useChat` has React's state.
const { pathToFileURL } = require("node:url");

(async () => {
  const ai = await import(pathToFileURL(require.resolve("ai")));
  const [api, user] = process.argv.slice(2);
  const headers = { "X-User": user };
  const state = {
    status: "ready",
    messages: [],
    snapshot: structuredClone,
    pushMessage: (message) => void (state.messages = [...state.messages, structuredClone(message)]),
    popMessage: () => void (state.messages = state.messages.slice(0, -1)),
    replaceMessage: (at, message) => void (state.messages = state.messages.with(at, structuredClone(message))),
  };
  const counts = { finished: 0, ownTools: 0 };
  const chat = new (class extends ai.AbstractChat {})({
    id: "s",
    state,
    transport: new ai.DefaultChatTransport({
      api,
      headers,
      prepareSendMessagesRequest: api.includes("?") // both trimmed and whole requests get tested
        ? ({ id, messages, trigger, messageId }) => ({ body: { id, messages: messages.slice(-1), trigger, messageId } })
        : undefined,
    }),
    sendAutomaticallyWhen: ai.lastAssistantMessageIsCompleteWithApprovalResponses,
    onToolCall: () => void counts.ownTools++,
    onFinish: () => void counts.finished++,
  });

  const brief = (part) => (ai.isToolUIPart(part) ? `${part.type} ${part.state}` : (part.text ?? part.type));
  const shown = () => chat.messages.map((m) => m.parts.filter((p) => p.type !== "step-start").map(brief));
  const asked = () => chat.lastMessage.parts.filter((part) => part.state === "approval-requested");
  require("./driven.cjs")({
    chat,
    counts,
    shown,
    asked,
    send: (text, files) => chat.sendMessage({ text, files }).then(shown),
    async load() {
      const messages = await (await fetch(`${api.split("?")[0]}/s/messages`, { headers })).json();
      chat.messages = messages.length ? await ai.validateUIMessages({ messages }) : [];
      return shown();
    },
    async answer(...answers) {
      const [before, parts] = [counts.finished, asked()];
      for (const [n, each] of answers.entries()) await chat.addToolApprovalResponse({ id: parts[n].approval.id, ...each });
      await until(() => counts.finished > before);
      return shown();
    },
  });
})();
