// The commands, their keys, and keeping in step with the server.

import { byId, counted, sentence, toast } from "./dom.js";
import * as cards from "./grid.js";
import { pickClass } from "./picker.js";
import * as piles from "./piles.js";
import { Unreachable, choice, get, known, post } from "./server.js";
import { showLesson, showStanding } from "./standing.js";
import { showHeat, view, viewer, zoom } from "./viewer.js";

const { grid } = cards;
const TILE_SIZES = [96, 120, 148, 190, 250, 320];
const KEYS = {
  a: "selectAll", c: "confirm", s: "suggestion", m: "move", n: "name", d: "discard", Delete: "discard", r: "reopen",
  u: "undo", l: "similar", t: "teach", "?": "help", "[": "back", "]": "onward", "/": "find", "-": "smaller",
  "+": "larger", "=": "larger", Enter: "open", " ": "toggle", Escape: "selectNone",
};
const VIEWER_KEYS = { h: "heat", z: "zoom", ArrowLeft: "previousImage", ArrowRight: "nextImage", Enter: "shut" };
const VIEWER_TOO = ["confirm", "suggestion", "move", "name", "discard", "reopen", "undo", "similar"];
const WITH_CONTROL = { a: "selectAll", z: "undo" };
const DONE = { confirm: "Confirmed", suggestion: "Relabelled", discard: "Discarded", reopen: "Put back" };

let recent = []; // classes that were picked, the latest first
let typedAhead = null; // letters typed while the class picker waits for its turn, which must not run as commands
let likeOf = null; // the images that "More like this" is about, and the pile that they were in

// Commands run one after another, so that quick typing acts on what the one before has left.
let queue = Promise.resolve();
function inTurn(work) {
  queue = queue.then(work).catch((error) => {
    if (error instanceof Unreachable) byId("offline").hidden = false;
    toast(sentence(error.message), true);
  });
  return queue;
}

function hear(state) {
  known.state = state;
  byId("offline").hidden = true;
  showStanding(state);
  if (state.sorted) piles.showPiles(state.sorted.piles);
  if (grid.pile) enableButtons();
}

async function poll() {
  const state = await get("state").catch(() => null);
  if (!state) return (byId("offline").hidden = false);
  const before = known.state;
  const mark = (one) => one?.sorted && [one.run, one.sorted.version, one.sorted.revision].join();
  hear(state);
  if (!state.sorted) return viewer.close();
  if (mark(state) !== mark(before)) await openPile(grid.pile?.key ?? keyInAddress());
  if (before?.sorted && before.busy && !state.busy && before.run === state.run) {
    if (state.failure || state.sorted.lesson) showLesson(state);
  }
}

let pollTimer;
function keepPolling(delay = 0) {
  clearTimeout(pollTimer);
  pollTimer = setTimeout(async () => {
    await inTurn(poll);
    keepPolling(known.state?.busy || !byId("offline").hidden ? 400 : 3000);
  }, delay);
}

const keyInAddress = () => new URLSearchParams(`key=${location.hash.slice(1)}`).get("key");

async function openPile(wanted) {
  const similar = wanted === "similar:" && likeOf?.version === known.state.sorted.version;
  const key = similar || piles.hasPile(wanted) ? wanted : piles.firstPile().key;
  const pile = await (similar ? post("similar", likeOf) : get(`pile?${new URLSearchParams({ key })}`));
  viewer.close();
  cards.showPile(pile);
  piles.markCurrent(key);
  if (keyInAddress() !== key) history[location.hash ? "pushState" : "replaceState"](null, "", `#${encodeURIComponent(key)}`);
  cards.focusCursor();
}

const targets = () => (viewer.open ? [viewer.card.image] : cards.targets());

// Why a command cannot run now, or nothing if it can.
function obstacle(command) {
  const { sorted, busy } = known.state;
  const images = targets();
  const none = (has) => !images.some((image) => !cards.cardOf(image) || has(cards.cardOf(image)));
  const decided = piles.isDecided(grid.pile);
  if (command === "undo") return !sorted.can_undo && "there is nothing to undo";
  if (command === "teach") {
    return sorted.cannot_teach || (busy && "the model is being taught") || (!sorted.decided && "decide some images first");
  }
  if (![...VIEWER_TOO, "selectAll", "open", "toggle"].includes(command)) return false;
  if (!images.length) return "this pile is empty";
  if (command === "reopen") return !decided && "nothing is decided here";
  if (command === "discard") return grid.pile.kind === "discarded" && "these are already discarded";
  if (["confirm", "suggestion"].includes(command) && decided) return "these are already decided";
  if (command === "confirm") return none((card) => card.label) && "there is no label to confirm; press M or N";
  if (command === "suggestion") return none((card) => card.suggestion) && "there is no suggestion";
  return ["move", "name", "similar"].includes(command) && none((card) => !card.error) && "the file cannot be read";
}

function enableButtons() {
  if (!known.state.sorted) return;
  const decided = piles.isDecided(grid.pile);
  for (const button of document.querySelectorAll("[data-command]")) {
    const { command } = button.dataset;
    button.ariaDisabled = Boolean(obstacle(command));
    button.hidden = (decided ? ["confirm", "suggestion"] : ["reopen"]).includes(command);
  }
  const all = known.state.sorted.decided === known.state.sorted.images;
  byId("empty").hidden = grid.pile.images.length > 0;
  byId("empty-title").textContent = all ? "Every image is decided" : decided ? "Nothing is here" : "This pile is done";
  byId("empty-text").textContent = `The labels so far are in ${known.state.labels_file}.`;
}

async function act(action, label) {
  const asked = targets();
  const { images, state } = await post("act", { ...choice(grid.pile.key, asked), action, label });
  const missed = state.sorted.revision > known.state.sorted.revision + 1; // another tab has decided too
  hear(state);
  const skipped = asked.length > images.length ? ` Left ${asked.length - images.length} that it does not fit.` : "";
  toast(`${DONE[action] ?? "Moved"} ${counted(images.length)}${label ? ` to ${label}` : ""}.${skipped}`);
  if (missed) return openPile(grid.pile.key);
  await cards.remove(grid.pile.kind === "labelled" && label === grid.pile.name ? [] : images);
  if (viewer.open) await (grid.cursor === null ? viewer.close() : commands.open());
}

async function pick(newFirst) {
  const images = targets();
  const guesses = viewer.open ? viewer.top : images.slice(0, 3).map((image) => cards.cardOf(image)?.suggestion);
  const likely = [...recent, ...guesses.filter(Boolean)];
  const title = newFirst ? `Name a new class for ${counted(images.length)}` : `Move ${counted(images.length)} to`;
  const picked = pickClass(title, known.state.sorted.classes, likely, newFirst, typedAhead ?? "");
  typedAhead = null;
  const label = await picked;
  if (!label) return;
  await act("label", label);
  recent = [...new Set([label, ...recent])].slice(0, 3);
}

async function undo() {
  const { pile, images, state } = await post("undo");
  const wasViewing = viewer.open;
  hear(state);
  await openPile(pile);
  const back = new Set(images);
  await cards.goTo(grid.pile.images.findIndex((image) => back.has(image)));
  if (back.size > 1) cards.select(grid.pile.images.filter((image) => back.has(image)));
  toast(`Undone, for ${counted(images.length)}.`);
  if (wasViewing && grid.cursor !== null) await commands.open();
}

async function turnPile(step) {
  const next = piles.pileBeside(grid.pile.kind === "similar" ? likeOf.pile : grid.pile.key, step);
  if (next) await openPile(next.key);
}

async function turnImage(step) {
  await cards.goTo(cards.position() + step);
  await commands.open();
}

function resizeTiles(step) {
  const place = Math.max(0, Math.min(TILE_SIZES.length - 1, Number(localStorage.tileSize ?? 2) + step));
  localStorage.tileSize = place;
  byId("grid").style.setProperty("--tile", `${TILE_SIZES[place]}px`);
  cards.focusCursor();
}

const labelAs = (rank) => inTurn(() => viewer.open && viewer.top[rank] && act("label", viewer.top[rank]));

const commands = {
  ...Object.fromEntries(Object.keys(DONE).map((action) => [action, () => act(action)])),
  move: () => pick(false),
  name: () => pick(true),
  undo,
  async similar() {
    likeOf = choice(grid.pile.kind === "similar" ? likeOf.pile : grid.pile.key, targets());
    await openPile("similar:");
  },
  async teach() {
    hear({ ...(await post("teach")), busy: true, sorted: known.state.sorted }); // polling brings the outcome
    toast("Teaching a new model. You can go on meanwhile.");
    keepPolling(400);
  },
  selectAll: () => (cards.selectAll(!grid.selected.size), cards.focusCursor()),
  selectNone: () => cards.selectAll(false),
  toggle: () => cards.toggle(grid.cursor),
  open: () => view(cards.cardOf(grid.cursor), labelAs).finally(enableButtons),
  shut: viewer.close,
  previousImage: () => turnImage(-1),
  nextImage: () => turnImage(1),
  heat: () => showHeat(true),
  zoom,
  back: () => turnPile(-1),
  onward: () => turnPile(1),
  find: () => byId("filter").focus(),
  smaller: () => resizeTiles(-1),
  larger: () => resizeTiles(1),
  help: () => byId("help").showModal(),
};

function run(command) {
  if (command === "find") return commands.find(); // at once, as letters will follow
  if (command === "move" || command === "name") typedAhead = "";
  inTurn(() => {
    const why = obstacle(command);
    if (why) typedAhead = null;
    return why ? toast(sentence(why), true) : commands[command]();
  });
}

function destination(key) {
  const here = cards.position();
  const row = cards.columns();
  const steps = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -row, ArrowDown: row, PageUp: -3 * row, PageDown: 3 * row };
  return key === "Home" ? 0 : key === "End" ? cards.lastLoaded() : here + steps[key];
}

function commandFor(event) {
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  const control = (event.ctrlKey || event.metaKey) && !event.altKey; // with Alt it is AltGr, which some layouts need for [ ]
  if (event.altKey && !"[]".includes(key)) return undefined;
  if (control && event.shiftKey) return undefined;
  const command = (control ? WITH_CONTROL : KEYS)[key];
  if (!viewer.open) return command;
  return (!control && VIEWER_KEYS[key]) || (VIEWER_TOO.includes(command) ? command : undefined);
}

addEventListener("keydown", (event) => {
  const pressing = event.target.matches("button, a") && ["Enter", " "].includes(event.key);
  const elsewhere = event.target.matches("input") || document.querySelector("dialog[open]:not(#viewer)");
  if (!grid.pile || !known.state.sorted || pressing || elsewhere) return;
  const command = commandFor(event);
  const plain = !(event.ctrlKey || event.metaKey || event.altKey);
  if (typedAhead !== null && plain) {
    if (event.key.length === 1) typedAhead += event.key;
  } else if (command) {
    if (!event.repeat || command.endsWith("Image")) run(command); // a key that is held down decides one image only
  } else if (plain && viewer.open && /^[1-9]$/.test(event.key)) {
    if (!event.repeat) labelAs(event.key - 1);
  } else if (plain && !viewer.open && !Number.isNaN(destination(event.key))) {
    inTurn(() => cards.goTo(destination(event.key), event.shiftKey));
  } else return;
  event.preventDefault();
});

addEventListener("click", (event) => {
  const button = event.target.closest("[data-command]");
  if (button) run(button.dataset.command);
  if (event.target.closest("[data-close]")) event.target.closest("dialog").close();
});
for (const dialog of document.querySelectorAll("dialog")) {
  dialog.setAttribute("closedby", "any");
  dialog.addEventListener("close", () => grid.pile && (enableButtons(), viewer.open || cards.focusCursor()));
}
addEventListener("hashchange", () => inTurn(() => grid.pile && openPile(keyInAddress())));
piles.whenFound((key) => inTurn(() => (key ? openPile(key) : cards.focusCursor())));
cards.whenOpened(() => run("open"));
grid.changed = enableButtons;
resizeTiles(0);
keepPolling();
