// Requests, and whether the server can be reached.

import { $, fill } from "./dom.js";

const POLL_MS = 1000;
const TIMEOUT_MS = 10_000;

export const user = new URLSearchParams(location.search).get("user") ?? "ada";
export const urlOf = (path, query) => `api/${path}?${new URLSearchParams({ user, ...query })}`;

// A failure throws an Error that a person can read. It has a `status` if the server answered.
async function request(path, options) {
  let reply, text;
  try {
    reply = await fetch(urlOf(path), { ...options, signal: AbortSignal.timeout(TIMEOUT_MS) });
    text = await reply.text();
  } catch {
    throw new Error("The server did not answer.");
  }
  if (reply.ok) return JSON.parse(text);
  const detail = reply.headers.get("Content-Type") === "application/json" && JSON.parse(text).detail;
  const message = detail || `The server failed with status ${reply.status}.`;
  throw Object.assign(new Error(message), { status: reply.status });
}

export const get = (path) => request(path, { cache: "no-store" });

export function post(path, body = {}, headers = {}) {
  headers = { "Content-Type": "application/json", ...headers };
  return request(path, { method: "POST", headers, body: JSON.stringify(body) });
}

// Calls `refresh` every second while the tab is visible, and returns a way to call it sooner.
// The calls never overlap, so an old reply cannot overwrite a newer one.
export function poll(refresh) {
  let timer, isBusy, isWanted;
  async function now() {
    isWanted = true;
    if (isBusy || document.hidden) return;
    clearTimeout(timer);
    [isBusy, isWanted] = [true, false];
    try {
      await refresh();
      fill($("connection"));
    } catch (error) {
      fill($("connection"), `Connection lost. ${error.message} Trying again…`);
    }
    isBusy = false;
    timer = setTimeout(now, isWanted ? 0 : POLL_MS);
  }
  document.addEventListener("visibilitychange", now);
  now();
  return now;
}
