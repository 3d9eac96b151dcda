// A request for approval, as both the customer and the manager read it.

import { element } from "./dom.js";

const VERBS = { list_orders: "List orders", find_order: "Look up", refund: "Refund", ship: "Ship" };
const dollars = new Intl.NumberFormat("en-US", { style: "currency", currency: "USD" });

export const describe = (tool, { order_id: id = "" }) => `${VERBS[tool] ?? tool} ${id}`.trim();

export function queuedText(queued, label) {
  if (!queued.length) return [];
  const texts = queued.map((text) => element("blockquote", "", text));
  return [element("div", "queued", element("p", "quiet", label), ...texts)];
}

export function approvalCard({ owner, request, order, queued }, footer) {
  const { reason } = request.arguments;
  const warning = !order ? `${owner} has no such order.` : order.is_refunded && "It has been refunded before.";
  return element(
    "article",
    "card",
    element("p", "quiet", `${describe(request.tool, request.arguments)} for ${owner}`),
    element("h3", "", order?.item ?? "Unknown order", element("b", "", order ? dollars.format(order.cents / 100) : "")),
    reason ? element("p", "reason", `Reason given: ${reason}`) : "",
    warning ? element("p", "failure", warning) : "",
    ...queuedText(queued, `${owner} also wrote this, which the assistant has not read:`),
    footer,
  );
}
