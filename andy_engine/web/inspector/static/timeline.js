// Journal entries as runs, turns and calls. Each child has a lane inside its parent's.

import { addressOf, count, dollars, duration, fill, h, short, when, whole, words } from "./common.js";

// The entries that are one line each: a tone, a label and perhaps some text.
const LINES = {
  notice: (e) => ["", `Notice: ${words(e.topic)}`, e.text],
  reminded: (e) => ["", "Reminder", e.text],
  masked: () => ["masked", "Mask", "Older results left the view."],
  clipped: (e) => ["masked", "Clip", `The latest results were cut to ${whole(e.chars)} characters.`],
  images_hidden: () => ["masked", "Images hidden", "Older images and files left the view."],
  images_withheld: () => ["warn", "Images withheld", "The provider refused them."],
  reasoning_withheld: () => ["warn", "Reasoning withheld", "The provider refused it."],
  checkpoint: () => ["checkpoint", "Checkpoint", "A record took the place of earlier messages."],
  cleared: () => ["checkpoint", "Cleared", "The model starts afresh."],
  overflowed: (e) => ["warn", "Too long", `The request did not fit ${whole(e.window)} tokens.`],
  input_cut: (e) => ["warn", "Input cut", `The server reads only ${whole(e.window)} tokens.`],
  filtered: (e) => ["bad", "Refused", e.reason],
  handed_off: (e) => ["handed_off", "Handoff", `${e.by ?? "The agent"} → ${e.to}`],
  answer_replaced: (e) => ["", "Answer replaced", e.text],
  plan_revised: (e) => ["", "Plan", e.plan.items.map((item) => `[${words(item.status)}] ${item.text}`).join("\n")],
  note_written: (e) => ["", `Note ${e.number}`, e.text || "Deleted."],
  woken: () => ["", "Woken", "A result, a timer or the host started this run."],
  damaged: () => ["bad", "Damaged", "This entry cannot be read."],
};

export class Timeline {
  constructor(id, turnAt) {
    Object.assign(this, { id, turnAt, node: h(".lane") });
    this.clear();
  }

  clear() {
    fill(this.node);
    this.lanes = new Map([["", { node: this.node }]]);
    [this.calls, this.asked, this.byRef, this.unnumbered] = [new Map(), new Map(), new Map(), []];
  }

  number() {
    for (const [ref, label] of this.unnumbered) {
      const text = `Turn ${this.turnAt(ref) ? whole(this.turnAt(ref)) : ""}`;
      if (label.textContent !== text) label.textContent = text;
    }
  }

  select(ref) {
    const chosen = this.byRef.get(ref);
    if (chosen !== this.chosen) {
      this.chosen?.removeAttribute("aria-current");
      chosen?.setAttribute("aria-current", "true");
      for (let above = chosen; (above = above?.parentElement.closest("details")); ) above.open = true;
    }
    return (this.chosen = chosen);
  }

  add(row) {
    const { entry, path } = row;
    const lane = this.lane(path);
    if (Object.hasOwn(LINES, entry.kind)) lane.node.append(this.line(row, ...LINES[entry.kind](entry)));
    else this[`on_${entry.kind}`]?.(entry, row, lane);
  }

  lane(path, about = "") {
    const name = path.join("/");
    if (!this.lanes.has(name)) {
      const [node, state] = [h(".lane"), h("span")];
      const summary = h("summary", h("b", `Child ${path.at(-1)}`), h("span.clip", about), state);
      this.lane(path.slice(0, -1)).node.append(h("details.child", { open: true }, summary, node));
      this.lanes.set(name, { node, state });
    }
    return this.lanes.get(name);
  }

  link(selector, { ref, at }, ...parts) {
    const node = h(`a.${selector}`, { href: addressOf(this.id, ref), title: when(at) }, parts);
    this.byRef.set(ref, node);
    return node;
  }

  line(row, tone, label, text) {
    return this.link(`line.${tone}`, row, h("b", label), h("span.clip", text));
  }

  rule(row, lane, tone, label, text) {
    lane.node.append(this.link(`rule.${tone}`, row, h("b", label), h("span", text)));
  }

  on_run_started(entry, row, lane) {
    lane.turn = null;
    if (!row.path.length) this.rule(row, lane, "", entry.agent ? `Run of ${entry.agent}` : "Run", when(row.at));
  }

  on_run_resumed(entry, row, lane) {
    this.rule(row, lane, "", "Resumed", when(row.at));
  }

  on_run_suspended(entry, row, lane) {
    const isWaiting = entry.stop_reason === "awaiting_input";
    this.rule(row, lane, "warn", isWaiting ? "Waiting" : "Interrupted", entry.scope_raised);
  }

  on_run_ended({ stop_reason: reason, detail, elapsed }, row, lane) {
    const tone = { completed: "good", cancelled: "warn" }[reason] ?? "bad";
    const label = words(reason).replace(/^./, (first) => first.toUpperCase());
    if (lane.state) fill(lane.state, h(`span.pill.${tone}`, words(reason)));
    this.rule(row, lane, tone, label, [elapsed && duration(elapsed), detail].filter(Boolean).join(" · "));
  }

  on_window_opened(entry, row, lane) {
    this.rule(row, lane, "checkpoint", "New window", "");
  }

  on_user(entry, row, lane) {
    const attached = entry.images.length + (entry.files?.length ?? 0);
    const label = h("b", row.path.length ? "Task" : "User", attached && ` · ${count(attached, "attachment")}`);
    lane.node.append(this.link("user", row, label, h("span.prose", entry.text)));
  }

  on_delegated(entry, row) {
    const path = [...row.path, entry.child];
    this.lanes.delete(path.join("/"));
    this.lane(path, entry.type);
  }

  // An imported reply, or one at the top of the page, has no start before it.
  turn(row, lane) {
    if (!lane.turn) {
      const [label, model, tags, figures] = [h("b", "Turn"), h("span.model"), h("span"), h("span.figures")];
      const head = this.link("turn-head", row, label, model, tags, figures);
      lane.turn = { head, model, tags, figures, node: h("article.turn", head) };
      lane.node.append(lane.turn.node);
      if (!row.path.length) this.unnumbered.push([row.ref, label]);
    }
    return lane.turn;
  }

  on_turn_started(entry, row, lane) {
    lane.turn = null;
    fill(this.turn(row, lane).model, entry.model);
  }

  on_turn_dropped(entry, row, lane) {
    lane.turn?.node.remove();
    lane.turn = null;
  }

  on_requested({ prompt_kept: prompt, declarations, fields, messages }, row, lane) {
    if ("max_result_chars" in fields) return; // the first, in which everything is new
    const changed = { prompt, tools: declarations || fields.tools, messages };
    const names = Object.keys(changed).filter((name) => changed[name]);
    fill(this.turn(row, lane).tags, names.map((name) => h("span.pill.warn", `${name} changed`)));
  }

  on_attempt_failed({ model, status, error_kind: kind, detail, seconds, purpose }, row, lane) {
    const text = `${model}, ${status ?? kind}, after ${duration(seconds)}: ${detail}`;
    const isOfTurn = purpose === "turn";
    const line = this.line(row, "bad", isOfTurn ? "Failed attempt" : `Failed ${purpose}`, text);
    (isOfTurn ? this.turn(row, lane) : lane).node.append(line);
  }

  on_spent({ model, usage, seconds, purpose }, row, lane) {
    const about = usage.estimated ? "~" : "";
    const tokens = `${about}${short(usage.input_tokens)} in · ${short(usage.output_tokens)} out`;
    const text = [tokens, dollars(usage.cost), seconds && duration(seconds)].filter(Boolean).join(" · ");
    if (lane.turn && (purpose === "turn" || !purpose)) {
      fill(lane.turn.model, model);
      fill(lane.turn.figures, text);
    } else if (purpose !== "turn") {
      lane.node.append(this.line(row, "", purpose ? `Model ${purpose}` : "Charge", `${model} · ${text}`));
    }
  }

  on_assistant(entry, row, lane) {
    const { head, node, tags } = this.turn(row, lane);
    lane.turn = null;
    head.href = addressOf(this.id, row.ref);
    this.byRef.set(row.ref, head);
    if (entry.finish !== "stop") tags.append(h("span.pill.warn", words(entry.finish)));
    if (entry.reasoning) node.append(h("p.prose.reasoning", entry.reasoning));
    if (entry.text.trim()) node.append(h("p.prose", entry.text));
    for (const { key, name, arguments: given, broken_arguments: broken } of entry.tool_calls) {
      const [time, what] = [h("span.figures"), h("code.clip", h("b", name), " ", broken ?? given)];
      const call = { time, node: h(".call", h(".call-head", what, time)) };
      this.calls.set(key, call);
      node.append(call.node);
    }
  }

  under(key, lane) {
    return (this.calls.get(key) ?? lane).node;
  }

  on_call_started(entry, row) {
    const call = this.calls.get(entry.call_key);
    if (call) fill(Object.assign(call, { started: row.at }).time, "started");
  }

  on_call_revised(entry, row, lane) {
    this.under(entry.call_key, lane).append(this.line(row, "warn", "Ran as", `${entry.name} ${entry.arguments}`));
  }

  on_job_started({ call, due }, row, lane) {
    this.under(call.key, lane).append(this.line(row, "warn", "Job started", due && `due ${when(due)}`));
  }

  on_request(entry, row, lane) {
    const place = this.under(entry.call_key, lane);
    this.asked.set(entry.id, [place, entry.type]);
    place.append(this.line(row, "warn", entry.type === "approval" ? "Needs approval" : "Question", entry.text));
  }

  on_answered({ request_id: id, is_granted: isGranted, text, note, by }, row, lane) {
    const [place, type] = this.asked.get(id) ?? [lane.node];
    const verdict = isGranted ? (type === "approval" ? "Approved" : "Answered") : "Denied";
    const said = [text !== "once" && text, note].filter(Boolean).join(" · ");
    place.append(this.line(row, isGranted ? "good" : "bad", by ? `${verdict} by ${by}` : verdict, said));
  }

  on_tool({ call_key: key, result }, row, lane) {
    const call = this.calls.get(key);
    const figures = [result.size > 999 && `${whole(Math.round(result.size / 1000))} kB`, call?.started && duration(row.at - call.started)];
    if (call) fill(call.time, figures.filter(Boolean).join(" · "));
    const mark = result.outcome_unknown ? "?" : result.is_error ? "✕" : "↳";
    this.under(key, lane).append(this.line(row, result.is_error ? "result.bad" : "result", mark, result.text));
  }
}
