// Elements, numbers and requests. Text only ever becomes a text node.

export function h(selector, ...parts) {
  const [tag, ...classes] = selector.split(".");
  const isSvg = ["svg", "path", "line", "text", "title"].includes(tag);
  const node = isSvg
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag || "div");
  node.classList.add(...classes.filter(Boolean));
  for (const part of parts.flat(Infinity)) {
    if (part?.constructor === Object) {
      for (const [name, value] of Object.entries(part)) {
        if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
        else if (value !== false && value != null) node.setAttribute(name, value);
      }
    } else if (part) node.append(part);
  }
  return node;
}

export const fill = (node, ...parts) => node.replaceChildren(...h("", parts).childNodes);

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
export const short = (number) => compact.format(number);
export const whole = (number) => number.toLocaleString("en");
export const count = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
export const words = (name) => name.replaceAll("_", " ");
export const pretty = (data) => JSON.stringify(data, null, 2);
export const when = (at) =>
  new Date(at * 1000).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });

export const attachments = ({ images = [], files = [] }) =>
  [...files, ...images].map((each) => each.name || each.media_type || "image").join(", ");

export function dollars(cost) {
  if (cost == null) return "";
  if (cost > 0 && cost < 0.0001) return "<$0.0001";
  return `$${Number(cost).toFixed(cost >= 1 || cost == 0 ? 2 : 4)}`;
}

export function duration(seconds) {
  if (seconds < 0.001) return "<1 ms";
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 90) return `${seconds.toFixed(1)} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

export function statusOf({ status, stop_reason: reason }) {
  if (status !== "idle") return h(`span.pill.${status === "running" ? "live" : "warn"}`, words(status));
  const tone = { completed: "good", cancelled: "", null: "" }[reason] ?? "bad";
  return h(`span.pill.${tone}`, words(reason ?? "idle"));
}

export function addressOf(id, ref) {
  return `#/session?${new URLSearchParams(ref == null ? { id } : { id, ref })}`;
}

const SIGNED_OUT = "You are not signed in here. Sign in, or open the link that andy inspect printed.";

export async function api(route, query, options) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  let response;
  try {
    response = await fetch(`api/${route}?${new URLSearchParams(given)}`, options);
  } catch (error) {
    throw error.name === "AbortError" ? error : new Error("The server cannot be reached.");
  }
  if (response.ok) return response.json();
  const { detail } = await response.json().catch(() => ({}));
  const message = typeof detail === "string" ? detail : `The server answered ${response.status}.`;
  const { status } = response;
  throw Object.assign(new Error(status === 401 ? SIGNED_OUT : message), { status });
}

export function showTrouble(error) {
  if (error?.name === "AbortError") return;
  const banner = document.getElementById("trouble");
  banner.textContent = error?.message ?? "";
  banner.hidden = !error;
}
