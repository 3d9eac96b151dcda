// Strings only ever become text nodes, so nothing that a user, model or tool says is markup.

export const $ = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

// Needless changes would drop the focus and the selection, and be read out by screen readers.
export function fill(parent, ...children) {
  if (parent.innerHTML === element("div", "", ...children).innerHTML) return;
  const focused = parent.contains(document.activeElement) && document.activeElement.href;
  parent.replaceChildren(...children);
  children.find((child) => focused && child.href === focused)?.focus();
}

export function showTitle(title) {
  fill($("title"), title);
  document.title = `${title} · Order support`;
}

export function showMissing(text) {
  showTitle("Not found");
  fill($("missing"), text);
  $("missing").hidden = false;
  $("chat").hidden = $("progress").hidden = true;
}
