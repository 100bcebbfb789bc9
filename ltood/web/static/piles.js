// The list of piles, and the words that go with each kind.

import { byId, make, number, shortened } from "./dom.js";

const KINDS = {
  teach: ["Start here", "Best to teach", "The model would learn most from these. Label some from the top, then teach it."],
  marked: ["Start here", "Marked for review", "Too unsure for the error rate that you set. Least sure first."],
  wrong: ["Training data", "Likely wrong labels", "Confirm the label that each has, or take the suggestion."],
  misfits: ["Training data", "Unlike any class", "Confirm the label that each has, or discard it."],
  copies: ["Training data", "Near-duplicates", "Copies are side by side. Discard those that you do not want."],
  group: ["Unknown", null, "Unknown images that look alike. If they show one thing, select them and name it."],
  strays: ["Unknown", "In no group", "Unknown, and like few others. Least familiar first."],
  unreadable: ["Unknown", "Unreadable", "These files could not be read."],
  class: ["Predicted", null, "Least sure first."],
  labelled: ["Decided", null, "Your decisions, the latest first."],
  discarded: ["Decided", "Discarded", "Left out of the labels. The files are untouched."],
  similar: [null, "More like this", "Undecided images from every pile, the most alike first."],
};
const SECTIONS = ["Start here", "Training data", "Unknown", "Predicted", "Decided"];

export const titleOf = (pile) => KINDS[pile.kind][1] ?? pile.name;
export const hintOf = (pile) => KINDS[pile.kind][2];
export const isDecided = (pile) => KINDS[pile.kind][0] === "Decided";

const folded = new Set(); // sections
let piles = [];
let current = null;
let links = new Map();

export function showPiles(all) {
  const before = piles.map((pile) => pile.key).join("\n");
  piles = SECTIONS.flatMap((section) => all.filter((pile) => KINDS[pile.kind][0] === section));
  if (piles.map((pile) => pile.key).join("\n") !== before) drawList();
  for (const pile of piles) {
    const link = links.get(pile.key);
    if (!link || link.count === pile.count) continue;
    link.count = pile.count;
    link.lastChild.textContent = pile.count ? number(pile.count) : "✓";
    link.classList.toggle("finished", !pile.count);
  }
}

function matching() {
  const wanted = byId("filter").value.trim().toLowerCase();
  return piles.filter((pile) => titleOf(pile).toLowerCase().includes(wanted));
}

function drawList() {
  const shown = matching();
  links = new Map(shown.map((pile) => [pile.key, linkTo(pile)]));
  const sections = SECTIONS.flatMap((section) => {
    const own = shown.filter((pile) => KINDS[pile.kind][0] === section).map((pile) => links.get(pile.key));
    const folder = make("details", { open: !folded.has(section) || shown.length < piles.length });
    const heading = make("summary", { onclick: () => folded[folder.open ? "add" : "delete"](section) }, section);
    folder.append(heading, ...own);
    return own.length ? [folder] : [];
  });
  byId("piles").replaceChildren(...(sections.length ? sections : [make("p", { className: "quiet" }, "No such pile.")]));
  links.get(current)?.setAttribute("aria-current", "page");
}

function linkTo(pile) {
  // Not a tab stop, as there may be a thousand: the keys [ ] and / reach them.
  const properties = { href: `#${encodeURIComponent(pile.key)}`, tabIndex: -1 };
  return make("a", { ...properties, className: pile.kind }, shortened(titleOf(pile)), make("small"));
}

export function markCurrent(key) {
  links.get(current)?.removeAttribute("aria-current");
  current = key;
  links.get(key)?.setAttribute("aria-current", "page");
  if (links.has(key)) links.get(key).parentNode.open = true;
  links.get(key)?.scrollIntoView({ block: "nearest" });
}

export const hasPile = (key) => piles.some((pile) => pile.key === key);
export const firstPile = () => piles.find((pile) => pile.count) ?? piles[0];

// The next pile that has images in it, going round the list in either direction.
export function pileBeside(key, step) {
  const start = piles.findIndex((pile) => pile.key === key);
  const round = piles.map((_, turn) => piles.at((start + step * (turn + 1)) % piles.length));
  return round.find((pile) => pile.count);
}

export function whenFound(go) {
  const filter = byId("filter");
  const redraw = () => (drawList(), showPiles(piles));
  filter.oninput = redraw;
  filter.onkeydown = (event) => {
    if (event.key !== "Enter" && event.key !== "Escape") return;
    const [found] = matching();
    filter.value = "";
    redraw();
    go(event.key === "Enter" ? found?.key : undefined);
    event.preventDefault();
  };
}
