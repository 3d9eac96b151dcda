// The panel for the selected entry: a request and its changes, what was dropped, or the entry whole.

import { addressOf, api, attachments, count, fill, h, pretty, showTrouble, whole, words } from "./common.js";

const OPEN_CHARS = 4000; // a longer text starts folded
const ROLES = { user: "User", assistant: "Assistant", tool: "Result", notice: "Notice" };
const TITLES = { ...ROLES, assistant: "Imported reply", masked: "Mask", request: "Request for an answer" };

export class Detail {
  constructor(page) {
    Object.assign(this, { page, tab: "Changes" });
    this.node = h("aside.detail", { "aria-label": "Details" });
  }

  async show(ref) {
    this.latest?.abort();
    this.latest = new AbortController();
    this.turn = null;
    this.node.classList.toggle("is-open", ref != null);
    this.node.setAttribute("aria-busy", ref != null);
    if (ref == null) {
      const keys = [h("kbd", "j"), " and ", h("kbd", "k"), " step through the turns."];
      return fill(this.node, h("p.hint", "Choose a turn to see what the model was sent.", h("br"), keys));
    }
    const signal = AbortSignal.any([this.page.signal, this.latest.signal]);
    try {
      const found = await api("entry", { id: this.page.id, ref }, { signal });
      await this.page.work; // which says whether forks are allowed
      signal.throwIfAborted();
      this.render(found);
    } catch (error) {
      if (signal.aborted) return;
      fill(this.node, h("p.hint.bad", error.message, h("br"), h("button", { onclick: () => this.show(ref) }, "Try again")));
    }
    this.node.setAttribute("aria-busy", false);
  }

  number() {
    const number = this.turn && this.page.chart.turnAt(this.turn.ref);
    if (number) fill(this.turn.title, `Turn ${whole(number)}`);
  }

  render(found) {
    const { entry, request, messages, path, ref } = found;
    const title = h("h2", request ? ["Turn", path.length && ` of ${path.join("/")}`] : (TITLES[entry.kind] ?? words(entry.kind)));
    this.turn = request && !path.length ? { ref, title } : null;
    const tabs = request
      ? { Changes: () => changes(found), Request: () => wholeRequest(found) }
      : messages && { Dropped: () => differences(messages, "Nothing left the view.") };
    const own = { assistant: "Reply", attempt_failed: "Failure" }[entry.kind] ?? "Entry";
    const views = { ...tabs, ...(!["turn_started", "requested"].includes(entry.kind) && { [own]: () => entryBody(entry) }) };
    const [body, bar] = [h(".body"), h(".tabs", { role: "tablist" })];
    const open = (name) => {
      for (const tab of bar.children) tab.setAttribute("aria-selected", tab.textContent === name);
      fill(body, missing(request), views[name]?.());
      body.scrollTop = 0;
    };
    fill(bar, Object.keys(views).map((name) => h("button", { role: "tab", onclick: () => open((this.tab = name)) }, name)));
    bar.hidden = bar.children.length < 2;
    const mayFork = this.page.session?.may_fork && !path.length && ["user", "assistant"].includes(entry.kind);
    const actions = [
      h("button", { onclick: copyLink }, "Copy link"),
      request && h("button", { onclick: () => save(found) }, "Save JSON"),
      mayFork && h("button", { onclick: ({ target }) => this.fork(ref, target) }, "Fork here"),
      h("button", { onclick: () => this.page.go(null), "aria-label": "Close" }, "✕"),
    ];
    fill(this.node, h("header", title, h("code", `ref ${ref}`), h(".actions", actions)), bar, body);
    open(this.tab in views ? this.tab : Object.keys(views)[0]);
    this.number();
  }

  async fork(at, button) {
    const { id, session } = this.page;
    const whose = session.owner ? ` It will belong to ${session.owner}.` : "";
    if (!confirm(`Copy this session up to here? No model or tool runs.${whose}`)) return;
    button.disabled = true;
    const headers = { "Content-Type": "application/json", "X-Andy-Inspector": "1" };
    try {
      const copy = await api("fork", { id }, { method: "POST", headers, body: JSON.stringify({ at }) });
      location.hash = addressOf(copy.id);
    } catch (error) {
      this.node.querySelector(".body").prepend(h("p.note.bad", `No fork was made. ${error.message}`));
      button.disabled = false;
    }
  }
}

async function copyLink({ target }) {
  if (!navigator.clipboard) return prompt("The link to this entry:", location.href);
  await navigator.clipboard.writeText(location.href).then(() => fill(target, "Copied"), showTrouble);
}

function save({ request, messages, ref }) {
  const sent = messages.filter(({ change }) => change !== "dropped").map(({ message }) => message);
  const href = URL.createObjectURL(new Blob([pretty({ ...request, messages: sent })]));
  h("a", { href, download: `request-${ref}.json` }).click();
  URL.revokeObjectURL(href);
}

function missing(request) {
  const names = request?.missing.map((name) => (name === "hooks" ? "changes by hooks" : words(name)));
  return names?.length && h("p.note", `An older release stored this turn. It did not record: ${names.join(", ")}.`);
}

function changes(found) {
  const { changes: changed, messages, is_rewritten: isRewritten } = found;
  if (!changed) return [h("p.note", "This is the first request, so all of it is new."), wholeRequest(found)];
  const lines = changed.prompt.map((line) => h(`span.${{ "+": "added", "-": "dropped" }[line[0]] ?? ""}`, `${line}\n`));
  const tools = ["added", "removed", "changed"].flatMap((how) => changed[`tools_${how}`].map((name) => [how, name]));
  return [
    isRewritten && h("p.note", "A hook, or a retry after a refusal, changed the messages of this request."),
    lines.length && [h("h3", "System prompt"), h("pre.diff", lines)],
    tools.length && [h("h3", "Tools"), h("p.pills", tools.map(([how, name]) => h(`span.pill.${{ added: "good", removed: "bad" }[how] ?? "warn"}`, `${name} ${how}`)))],
    changed.fields.length && [h("h3", "Settings"), settings(changed.fields.map(([name, a, b]) => [name, `${JSON.stringify(a)} → ${JSON.stringify(b)}`]))],
    h("h3", "Messages"),
    differences(messages, "They are the same as in the request before."),
  ];
}

function differences(messages, ifNone) {
  if (messages.every(({ change }) => change === "kept")) return h("p.gap", ifNone);
  const [names, shown] = [toolNames(messages), []];
  let kept = 0;
  for (const each of [...messages, {}]) {
    if (each.change === "kept") kept++;
    else {
      shown.push(kept && h("p.gap", `${count(kept, "message")} unchanged`), each.change && message(each, names));
      kept = 0;
    }
  }
  const tally = ["dropped", "changed", "added"].map((how) => [messages.filter(({ change }) => change === how).length, how]);
  return [h("p.pills", tally.map(([number, how]) => number && h(`span.pill.${how}`, `${whole(number)} ${how}`))), shown];
}

function wholeRequest({ request, messages }) {
  const { system_prompt: prompt, tools, missing: unknown, ...others } = request;
  const sent = messages.filter(({ change }) => change !== "dropped");
  const given = Object.entries(others).filter(([name, value]) => value != null && value.length !== 0 && !unknown.includes(name));
  const [names, toolList] = [toolNames(sent), tools.map((tool) => tool.name).join(", ")];
  const declared = ({ name, description, parameters }) =>
    h("pre", h("b", name), `\n${description}\n${JSON.stringify(parameters)}`);
  return [
    prompt && folded("", "System prompt", prompt, () => h("pre", prompt)),
    tools.length && folded("", count(tools.length, "tool"), toolList, () => tools.map(declared), false, pretty(tools)),
    h("h3", count(sent.length, "message")),
    sent.map((each, place) => message({ message: each.message }, names, place >= sent.length - 2)),
    given.length && [h("h3", "Settings"), settings(given.map(([name, value]) => [name, JSON.stringify(value)]))],
  ];
}

const settings = (pairs) => h("dl", pairs.map(([name, value]) => [h("dt", name), h("dd", value)]));

function toolNames(messages) {
  return new Map(messages.flatMap(({ message }) => (message.tool_calls ?? []).map((call) => [call.key, call.name])));
}

function message({ change = "", message: said, before }, names, isOpen = change === "added" && undefined) {
  const calls = (said.tool_calls ?? []).map((call) => `${call.name} ${call.arguments}`);
  const text = [(said.result ?? said).text, ...calls].filter(Boolean).join("\n");
  const attached = attachments(said.result ?? said);
  const label = [ROLES[said.kind], said.kind === "tool" && h("code", names.get(said.call_key)), attached && h("span.pill.attached", attached), change && h(`span.pill.${change}`, change)];
  return folded(change, label, text, () => [content(said), before && [h("h4", "Before"), content(before)]], isOpen);
}

// A request may hold hundreds of long messages, so each is built when it is opened.
function folded(tone, label, text, build, isOpen = text.length < OPEN_CHARS, all = text) {
  const summary = h("summary", h("b", label), h("span.clip", text.slice(0, 200)), h("span.figures", all && `${whole(all.length)} chars`));
  const node = h(`details.message.${tone}`, { open: isOpen }, summary, isOpen && build());
  node.addEventListener("toggle", () => node.children.length > 1 || node.append(h("", build())));
  return node;
}

function content(said) {
  const { text, images = [], files = [] } = said.result ?? said;
  const source = ({ media_type: type, data }) => `data:${type};base64,${data.replaceAll("-", "+").replaceAll("_", "/")}`;
  return [
    said.reasoning && h("pre.reasoning", said.reasoning),
    text && h("pre", text),
    said.tool_calls?.map((call) => h("pre", h("b", call.name), " ", call.broken_arguments ?? call.arguments)),
    images.map((image) => h("img", { src: source(image), alt: "An attached image" })),
    files.map((file) => h("p.gap", `File: ${file.name} (${file.media_type})`)),
  ];
}

function entryBody(entry) {
  const stored = () => h("pre", JSON.stringify(entry, (name, value) => (name === "data" && value.length > 200 ? "…" : value), 2));
  const said = content(entry).flat().filter(Boolean);
  return [said.length && h(".message", said), folded("", ["As stored"], "", stored, !said.length)];
}
