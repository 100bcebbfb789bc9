// The open pile: its cards, the selection and the cursor. Cards are fetched as they scroll into view.

import { byId, counted, make, number, percent, shortened, thumbnail } from "./dom.js";
import { hintOf, titleOf } from "./piles.js";
import { choice, imageAddress, post, trainingAddress } from "./server.js";

const CARDS_AT_ONCE = 120;
const element = byId("grid");

export const grid = {
  pile: null,
  selected: new Set(),
  cursor: null, // an image's number
  changed() {},
};
let cards = new Map(); // by image; they are the first of the pile's images
let anchor = null; // where a run that is selected with Shift starts
let fetching = null;

export const cardOf = (image) => cards.get(image);

// What a command acts on.
export const targets = () => (grid.selected.size ? [...grid.selected] : grid.cursor === null ? [] : [grid.cursor]);

export function showPile(pile) {
  Object.assign(grid, { pile, selected: new Set(), cursor: null });
  [cards, anchor] = [new Map(), null];
  byId("pile-title").textContent = titleOf(pile);
  byId("pile-hint").textContent = hintOf(pile);
  const examples = byId("examples");
  examples.hidden = !pile.examples.length;
  examples.firstChild.textContent = pile.kind === "group" ? `Nearest class: ${pile.like}` : "Training images";
  examples.lastChild.replaceChildren(...pile.examples.map(exampleLink));
  element.replaceChildren();
  append(pile.cards);
  byId("scroller").scrollTop = 0;
  point(pile.images[0] ?? null);
}

export function exampleLink(example) {
  const link = { href: trainingAddress(example.number, "full"), target: "_blank", tabIndex: -1, ariaLabel: example.name };
  return make("a", link, thumbnail(trainingAddress(example.number, "small"), example.name));
}

function append(more) {
  for (const card of more) {
    card.node = nodeFor(card);
    cards.set(card.image, card);
  }
  element.append(...more.map((card) => card.node));
  watcher.disconnect();
  watcher.observe(byId("more"));
}

function nodeFor(card) {
  const { kind } = grid.pile;
  const decided = kind === "labelled" || kind === "discarded";
  const label = decided ? card.decision ?? "discarded" : card.error ? "unreadable" : card.label ?? "unknown";
  const first = make("p", {}, shortened(label, decided || card.label ? "label" : "label unknown"));
  if (!decided && card.confidence !== null) {
    first.append(make("small", { className: card.confidence < 0.5 ? "unknown" : "" }, percent(card.confidence)));
  }
  const other = card.suggestion && `${card.label ? "or" : "like"} ${card.suggestion}`;
  const second = (!decided && other) || card.name;
  const node = make(
    "div",
    { className: "card", role: "option", tabIndex: -1, image: card.image },
    card.error ? make("span", { className: "missing" }, card.error) : thumbnail(imageAddress(card.image, "small"), card.name),
    first,
    make("p", { className: "quiet" }, shortened(second)),
    make("span", { className: "open", title: "Open", ariaHidden: "true" }),
  );
  node.ariaLabel = `${card.name}: ${label}${other && !decided ? `, ${other}` : ""}`;
  node.ariaSelected = grid.selected.has(card.image);
  return node;
}

const watcher = new IntersectionObserver(([end]) => end.isIntersecting && fetchUpTo(cards.size).catch(() => {}), {
  root: byId("scroller"),
  rootMargin: "1200px",
});

async function fetchUpTo(position) {
  const { pile } = grid;
  while (pile === grid.pile && cards.size <= Math.min(position, pile.images.length - 1)) {
    fetching ??= fetchMore(pile, position).finally(() => (fetching = null));
    await fetching;
  }
}

async function fetchMore(pile, position) {
  const more = await post("cards", choice(pile.key, pile.images.slice(cards.size, position + CARDS_AT_ONCE)));
  const left = new Set(pile.images);
  if (pile === grid.pile) append(more.filter((card) => left.has(card.image)));
}

function point(image) {
  const before = cards.get(grid.cursor)?.node;
  const node = cards.get(image)?.node;
  grid.cursor = image;
  if (before) before.tabIndex = -1;
  if (node) node.tabIndex = 0;
  refresh();
}

function refresh() {
  byId("pile-count").textContent = number(grid.pile.images.length);
  byId("selection").textContent = grid.selected.size ? `${counted(grid.selected.size)} selected` : "";
  byId("select-text").textContent = grid.selected.size ? "Select none" : "Select all";
  element.classList.toggle("selecting", grid.selected.size > 0);
  grid.changed();
}

export function focusCursor() {
  const node = cards.get(grid.cursor)?.node;
  node?.focus({ preventScroll: true });
  node?.scrollIntoView({ block: "nearest" });
}

export function select(images) {
  const before = grid.selected;
  grid.selected = new Set(images);
  for (const [image, card] of cards) {
    if (before.has(image) !== grid.selected.has(image)) card.node.ariaSelected = grid.selected.has(image);
  }
  refresh();
}

export function toggle(image) {
  const images = new Set(grid.selected);
  images.delete(image) || images.add(image);
  anchor = { image, others: images };
  select(images);
}

function selectRunTo(image) {
  const { images } = grid.pile;
  anchor ??= { image: grid.cursor, others: grid.selected };
  const ends = [images.indexOf(anchor.image), images.indexOf(image)];
  select([...anchor.others, ...images.slice(Math.min(...ends), Math.max(...ends) + 1)]);
}

export function selectAll(wanted) {
  anchor = null;
  select(wanted ? grid.pile.images : []);
}

export async function goTo(position, extend = false) {
  const { images } = grid.pile;
  if (!images.length) return;
  const image = images[Math.max(0, Math.min(position, images.length - 1))];
  await fetchUpTo(images.indexOf(image));
  if (extend) selectRunTo(image);
  else anchor = null;
  point(image);
  focusCursor();
}

export const position = () => grid.pile.images.indexOf(grid.cursor);
export const lastLoaded = () => cards.size - 1;
export const columns = () => getComputedStyle(element).gridTemplateColumns.split(" ").length;

// Take images out. The cursor stays on its image, or goes to the next one that is left.
export async function remove(images) {
  const gone = new Set(images);
  const place = grid.pile.images.slice(0, position()).filter((image) => !gone.has(image)).length;
  grid.pile.images = grid.pile.images.filter((image) => !gone.has(image));
  for (const image of gone) {
    cards.get(image)?.node.remove();
    cards.delete(image);
  }
  grid.cursor = null;
  select([...grid.selected].filter((image) => !gone.has(image)));
  append([]);
  await goTo(place);
}

export function whenOpened(open) {
  element.onclick = (event) => {
    const image = event.target.closest(".card")?.image;
    if (image === undefined) return;
    const opening = event.target.matches(".open");
    if (!opening) event.shiftKey ? selectRunTo(image) : toggle(image);
    point(image);
    if (opening) open();
  };
  element.ondblclick = (event) => event.target.closest(".card") && !event.shiftKey && open();
}
