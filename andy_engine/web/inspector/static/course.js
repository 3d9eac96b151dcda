// How each run got to an entry. A crash and a staged start leave no entry, so they are inferred.

const WORK = ["run_resumed", "turn_started", "requested", "assistant", "call_started"];

export class Course {
  constructor() {
    [this.runs, this.awaited] = [new Map(), new Map()];
    this.reserved = null; // the keys since the session was last loaded, once that is known
  }

  // Its phase is "begun", "working", "suspended" or "ended", or none if too little has been seen.
  of(path) {
    return this.runs.get(path.join("/")) ?? {};
  }

  // Whoever loads a session next settles what a dead process had reserved.
  isLost({ settles, purpose }) {
    return Boolean(settles && !purpose && this.reserved && !this.reserved.has(settles));
  }

  // What a run, or a child below it, needs before it can go on.
  needs(path) {
    const own = [...this.awaited.values()].filter((each) => path.every((name, at) => each.path[at] === name));
    return [...new Set(own.map(({ what }) => what))];
  }

  add({ entry, path, at }) {
    const { kind } = entry;
    const enter = (phase, facts) => this.runs.set(path.join("/"), { phase, ...facts });
    const isRetry = kind === "run_resumed" && this.of(path).phase === "ended"; // it may be staged too
    if (kind === "run_started" || isRetry) enter("begun");
    else if (kind === "run_ended") enter("ended");
    else if (kind === "damaged") this.runs.clear(); // it may have been a suspension
    else if (kind === "run_suspended") enter("suspended", { at, needs: entry.stop_reason === "awaiting_input" && this.needs(path) });
    else if (WORK.includes(kind) || (kind === "reserved" && this.of(path).phase === "begun")) enter("working");

    if (kind === "activation" && !path.length) this.reserved = new Set();
    else if (kind === "reserved") this.reserved?.add(entry.key);
    else if (kind === "request") this.awaited.set(entry.call_key, { path, id: entry.id, what: `${entry.type === "approval" ? "approval of" : "an answer to"} ${entry.tool}` });
    else if (kind === "job_started") this.awaited.set(entry.call.key, { path, what: `the result of ${entry.call.name}` });
    else if (kind === "tool") this.awaited.delete(entry.call_key);
    else if (kind === "answered") this.awaited.forEach(({ id }, key) => id === entry.request_id && this.awaited.delete(key));
  }
}
