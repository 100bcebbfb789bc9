// How the review stands: the top bar, the screen shown while scoring, and what teaching changed.

import { byId, make, number, sentence } from "./dom.js";

export function showStanding(state) {
  const { sorted, progress, failure, busy } = state;
  byId("splash").hidden = Boolean(sorted);
  for (const id of ["desk", "standing", "top-buttons"]) byId(id).hidden = !sorted;
  if (!sorted) return showSplash(progress, failure);
  Object.assign(byId("decided"), { max: sorted.images, value: sorted.decided });
  byId("decided-text").textContent = `${number(sorted.decided)} of ${number(sorted.images)} decided`;
  byId("saved-in").textContent = byId("saved-in").title = `saved in ${state.labels_file} · verdicts from ${sorted.model}`;
  const step = progress?.total ? ` ${progress.task}, ${Math.floor((100 * progress.done) / progress.total)}%` : "";
  byId("teach-text").textContent = busy ? `Teaching…${step}` : "Teach the model";
  byId("teach-text").parentNode.ariaBusy = busy;
}

function showSplash(progress, failure) {
  const bar = byId("splash-progress");
  bar.hidden = Boolean(failure);
  if (progress?.total) Object.assign(bar, { max: progress.total, value: progress.done });
  else bar.removeAttribute("value");
  byId("splash-title").textContent = failure ? "The images could not be sorted" : progress?.task ?? "Sorting the images";
  const count = progress?.total ? `${number(progress.done)} of ${number(progress.total)}` : "";
  byId("splash-text").textContent = failure ? sentence(failure) : count;
}

export function showLesson({ failure, sorted: { lesson, model } }) {
  byId("lesson-title").textContent = failure ? "The model was not taught" : `Taught, and saved as ${model}`;
  const lines = failure ? [sentence(failure), "Your decisions are saved."] : lesson.summary;
  const row = (tag, cells) => make("tr", {}, ...cells.map((cell) => make(tag, {}, cell)));
  const table = ({ title, columns, rows }) =>
    make("table", {}, make("caption", {}, title), row("th", columns), ...rows.map((cells) => row("td", cells)));
  byId("lesson-body").replaceChildren(...lines.map((line) => make("p", {}, line)), ...(failure ? [] : lesson.tables).map(table));
  byId("lesson").showModal();
}
