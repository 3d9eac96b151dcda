// One session: it keeps a stretch of the journal, the chart and the selection in step.

import { Chart } from "./chart.js";
import { addressOf, api, count, dollars, fill, h, short, showTrouble, statusOf, when } from "./common.js";
import { Detail } from "./detail.js";
import { Timeline } from "./timeline.js";

const POLL_MS = 1000;
const MOST_ENTRIES = 2000; // in the page at once
const BEFORE_A_LINK = 60; // entries

// The agent that has the conversation, if these entries tell.
function holderAfter(entries) {
  let holder = null;
  for (const { ref, entry } of entries.filter(({ path }) => !path.length)) {
    if (entry.kind === "handed_off") holder = { ref, name: entry.to, first: entry.first };
    else if (entry.kind === "run_started") holder = { ...holder, ref, name: entry.agent };
    else if (entry.kind === "cleared" || (entry.kind === "configured" && entry.agent !== holder?.first)) holder = null;
  }
  return holder;
}

export class SessionPage {
  constructor(main, id, signal) {
    Object.assign(this, { id, signal, entries: [], start: 0, end: null, selected: null });
    this.work = Promise.resolve();
    this.chart = new Chart((ref) => this.go(ref));
    this.timeline = new Timeline(id, (ref) => this.chart.turnAt(ref));
    this.detail = new Detail(this);
    this.facts = h(".facts");
    const button = (label, act) => h("button.more", { hidden: true, onclick: () => this.then(act) }, label);
    this.earlier = button("Show earlier", () => this.showEarlier());
    this.later = button("Show later", async () => this.add(await this.read({ start: this.end })));
    this.scroller = h("section.scroller", { "aria-label": "Timeline" }, this.earlier, this.timeline.node, this.later);
    const columns = h(".columns", this.scroller, this.detail.node);
    fill(main, h(".session", h(".head", this.facts, this.controls()), this.chart.node, columns));
    addEventListener("keydown", (event) => this.onKey(event), { signal });
    this.poll();
  }

  controls() {
    const turn = h("input", { type: "number", min: 1, placeholder: "Turn", "aria-label": "Go to turn" });
    const jump = (event) => {
      event.preventDefault();
      this.goToTurn(turn.valueAsNumber);
      turn.blur(); // so that j and k work from here
    };
    const show = (query) => () => this.then(() => this.show(query));
    return h(
      "form.controls",
      { onsubmit: jump },
      turn,
      h("button", { type: "button", onclick: show({ start: 0 }) }, "First"),
      h("button", { type: "button", onclick: show({}) }, "Latest"),
    );
  }

  // One thing at a time, so that a poll never lands between a jump's request and its reply.
  then(act) {
    return (this.work = this.work.then(act).then(() => showTrouble(null), showTrouble));
  }

  go(ref) {
    location.hash = addressOf(this.id, ref);
  }

  goToTurn(number) {
    const { refs } = this.chart;
    if (refs.length && !isNaN(number)) this.go(refs[Math.min(Math.max(number, 1), refs.length) - 1]);
  }

  onKey({ key, target, ctrlKey, metaKey, altKey }) {
    if (target.matches("input") || ctrlKey || metaKey || altKey) return;
    const step = { j: 1, k: -1 }[key];
    if (step) this.goToTurn(this.selected == null ? Infinity : this.chart.turnAt(this.selected) + step);
    if (key === "Escape") this.go(null);
  }

  select(ref) {
    this.selected = ref;
    this.chart.select(ref);
    this.detail.show(ref);
    this.then(async () => {
      if (ref !== this.selected) return;
      const isHere = this.end != null && (ref == null || (ref >= this.start && ref < this.end));
      if (!isHere) await this.show(ref == null ? {} : { start: Math.max(ref - BEFORE_A_LINK, 0) });
      this.timeline.select(ref)?.scrollIntoView({ block: isHere ? "nearest" : "center" });
    });
  }

  async read(query) {
    const page = await api("timeline", { id: this.id, ...query }, { signal: this.signal });
    this.session = page.session;
    this.showFacts();
    this.readOutline();
    return page;
  }

  // It takes longer the more turns there are, so nothing waits for it.
  async readOutline() {
    const { length } = this.session;
    if (this.isOutlining || this.outlined === length) return;
    this.isOutlining = true;
    try {
      const start = this.chart.refs.at(-1) ?? 0;
      this.chart.extend(start, await api("outline", { id: this.id, start }, { signal: this.signal }));
      this.outlined = length;
      this.timeline.number();
      this.detail.number();
      this.showFacts();
    } catch (error) {
      showTrouble(error);
    }
    this.isOutlining = false;
  }

  async show(query) {
    const page = await this.read(query);
    if (!page.entries.length && query.start) return this.show({}); // a link past the end
    this.restart(page, page.entries);
    this.scroller.scrollTop = "start" in query ? 0 : this.scroller.scrollHeight;
  }

  async showEarlier() {
    const page = await this.read({ end: this.start });
    const { scroller } = this;
    const below = scroller.scrollHeight - scroller.scrollTop;
    this.restart(page, [...page.entries, ...this.entries]);
    scroller.scrollTop = scroller.scrollHeight - below;
  }

  restart({ start, before }, entries) {
    Object.assign(this, { start, end: start, entries: [] });
    this.timeline.clear(before);
    this.add({ entries });
  }

  add({ entries }) {
    this.entries.push(...entries);
    this.end += entries.length;
    entries.forEach((entry) => this.timeline.add(entry));
    this.timeline.number();
    this.timeline.select(this.selected);
    this.earlier.hidden = this.start === 0;
    this.later.hidden = this.end >= this.session.length;
    if (this.later.hidden) this.holder = holderAfter(this.entries);
    this.showFacts();
  }

  async poll() {
    while (!this.signal.aborted) {
      await new Promise((resolve) => setTimeout(resolve, POLL_MS));
      if (!document.hidden) await this.then(() => this.catchUp());
    }
  }

  async catchUp() {
    if (this.end == null) return this.show({});
    const { scroller } = this;
    const isAtEnd = () => scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 80;
    const follows = this.later.hidden && (isAtEnd() || this.entries.length < MOST_ENTRIES);
    const page = await this.read({ start: follows ? this.end : this.session.length });
    const sticks = follows && isAtEnd() && this.selected == null;
    if (sticks && (page.end < page.session.length || this.entries.length > MOST_ENTRIES)) {
      return page.entries.length && this.show({});
    }
    this.add(follows ? page : { entries: [] });
    if (sticks) scroller.scrollTop = scroller.scrollHeight;
  }

  showFacts() {
    const { chart } = this;
    // The stored totals lag during a run, and the chart's leave out what came before any turn.
    const total = (name) => chart[name].reduce((sum, each) => sum + each, 0);
    const most = (name) => this.session[name] === null ? null : Math.max(this.session[name], total(name));
    const session = { ...this.session, tokens: most("tokens"), cost: most("cost") };
    const isStale = chart.marks.some(([ref, kind]) => ref > this.holder?.ref && ["handed_off", "cleared"].includes(kind));
    const holder = !isStale && this.holder?.name !== session.agent && this.holder?.name;
    const known = JSON.stringify([session, chart.refs.length, holder || ""]);
    if (known === this.shownFacts) return; // or selected text would be lost at each poll
    this.shownFacts = known;
    document.title = `${session.title || session.name} · Andy inspector`;
    const fact = (label, value) => value && h("span", h("i", label), value);
    fill(
      this.facts,
      h("h1", session.title || "No message yet"),
      h(
        "p",
        statusOf(session),
        h("code", session.name),
        fact("owner", session.owner),
        fact("agent", session.agent),
        fact("held by", holder),
        fact("", chart.refs.length && count(chart.refs.length, "turn")),
        fact("", `${short(session.tokens)} tokens`),
        fact("", dollars(session.cost)),
        fact("started", when(session.created)),
      ),
    );
  }
}
