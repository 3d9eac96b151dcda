// The address decides what is shown, so any view can be shared as a link.

import { showTrouble } from "./common.js";
import { showList } from "./list.js";
import { SessionPage } from "./session.js";

const main = document.querySelector("main");
const root = document.documentElement;
let leaving = new AbortController();
let page = null;

function route() {
  const [place, query] = location.hash.slice(1).split("?");
  const asked = new URLSearchParams(query);
  const id = place === "/session" ? asked.get("id") : null;
  if (!id || id !== page?.id) {
    leaving.abort();
    leaving = new AbortController();
    showTrouble(null);
    page = id ? new SessionPage(main, id, leaving.signal) : null;
  }
  if (page) page.select(/^\d{1,9}$/.test(asked.get("ref")) ? Number(asked.get("ref")) : null);
  else showList(main, asked, leaving.signal);
}

function setTheme(theme) {
  root.dataset.theme = theme;
}

document.getElementById("theme").addEventListener("click", () => {
  setTheme(root.dataset.theme === "dark" ? "light" : "dark");
  localStorage.setItem("andy-theme", root.dataset.theme);
});
const prefersDark = matchMedia("(prefers-color-scheme: dark)").matches;
setTheme(localStorage.getItem("andy-theme") ?? (prefersDark ? "dark" : "light"));
addEventListener("hashchange", route);
route();
