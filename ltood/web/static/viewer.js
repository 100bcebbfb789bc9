// One image at full size, with the reasons for its verdict.

import { byId, make, percent, sentence, shortened, toast } from "./dom.js";
import { exampleLink } from "./grid.js";
import { get, imageAddress } from "./server.js";

const [dialog, full, heat, frame] = ["viewer", "full", "heat", "frame"].map(byId);
const button = (command) => dialog.querySelector(`[data-command=${command}]`);

export const viewer = {
  card: null,
  top: [],
  get open() {
    return dialog.open;
  },
  close: () => dialog.close(),
};

export async function view(card, chooseLabel) {
  Object.assign(viewer, { card, top: [] });
  byId("viewer-name").textContent = full.alt = card.name;
  frame.classList.add("loading");
  frame.hidden = Boolean(card.error);
  if (!card.error) full.src = imageAddress(card.image, "full");
  showHeat();
  byId("nearest").replaceChildren();
  if (!dialog.open) dialog.showModal();
  dialog.focus(); // not a button, which Enter or Space would press

  const detail = await get(`images/${card.image}`);
  if (viewer.card !== card) return;
  viewer.top = detail.top.map(([label]) => label);
  byId("viewer-path").textContent = detail.path;
  byId("viewer-verdict").replaceChildren(...verdict(card, detail));
  byId("top-labels").replaceChildren(...detail.top.map((entry, place) => labelButton(entry, place, chooseLabel)));
  if (!card.error) showNearest(card);
}

function verdict(card, { status, p_value, note }) {
  if (card.error) return [make("b", { className: "unknown" }, "Unreadable"), ` ${sentence(card.error)}`];
  const label = card.decision ?? card.label;
  const rarity = `${percent(p_value)} of known images look at least this unfamiliar. ${note ? sentence(note) : ""}`;
  const word = make("b", { className: label ? "" : "unknown" }, label ?? status);
  return [word, make("span", { className: "quiet" }, rarity)];
}

function labelButton([label, chance], place, chooseLabel) {
  const parts = [make("kbd", {}, place + 1), shortened(label), make("small", {}, percent(chance))];
  const node = make("button", { onclick: () => chooseLabel(place), title: `Label it ${label}` }, ...parts);
  node.style.setProperty("--share", `${100 * chance}%`);
  return node;
}

async function showNearest(card) {
  const figure = (one) => make("figure", {}, exampleLink(one), make("figcaption", {}, shortened(one.label)));
  const nodes = await get(`images/${card.image}/nearest`).then(
    (nearest) => nearest.map(figure),
    (error) => [make("p", { className: "quiet" }, sentence(error.message))],
  );
  if (viewer.card === card) byId("nearest").replaceChildren(...nodes);
}

function pressed(command, flip) {
  if (flip) button(command).ariaPressed = button(command).ariaPressed !== "true";
  return button(command).ariaPressed === "true";
}

export function showHeat(flip = false) {
  const wanted = pressed("heat", flip) && !viewer.card.error;
  heat.hidden = true;
  button("heat").ariaBusy = wanted;
  if (wanted) heat.src = imageAddress(viewer.card.image, "heat");
}

export function zoom() {
  const stage = byId("stage");
  frame.classList.toggle("zoomed", pressed("zoom", true));
  stage.scrollTo((stage.scrollWidth - stage.clientWidth) / 2, (stage.scrollHeight - stage.clientHeight) / 2);
}

full.onload = () => {
  frame.style.setProperty("--ratio", full.naturalWidth / full.naturalHeight);
  frame.style.setProperty("--width", `${full.naturalWidth}px`);
  frame.classList.remove("loading");
};
full.onerror = () => toast("The file has gone, or can no longer be read.", true);
heat.onload = () => {
  heat.hidden = !pressed("heat");
  button("heat").ariaBusy = false;
};
heat.onerror = () => {
  button("heat").ariaBusy = false;
  toast("The heat map could not be drawn.", true);
};
