// Finding a class by typing, or naming a new one.

import { byId, make, shortened } from "./dom.js";

const MOST_SHOWN = 200;
const [dialog, input, list] = ["picker", "picker-text", "picker-options"].map(byId);
const plain = (name) => name.normalize("NFC").toLowerCase().replace(/[\s_-]+/g, " ").trim();

// `likely` classes come first. Resolves to a name, or to nothing if the person backs out.
export function pickClass(title, classes, likely, newFirst, typedAhead) {
  let options = [];
  let active = 0;

  function offer() {
    const typed = input.value.trim();
    const words = plain(typed).split(" ");
    const rank = (name) => (plain(name) === plain(typed) ? 0 : plain(name).startsWith(plain(typed)) ? 1 : 2);
    const found = [...new Set([...likely, ...classes])]
      .filter((name) => words.every((word) => plain(name).includes(word)))
      .sort((one, other) => (other === typed) - (one === typed) || rank(one) - rank(other));
    options = newFirst && !typed ? [] : found.slice(0, MOST_SHOWN).map((name) => ({ name }));
    if (typed && !classes.includes(typed)) {
      const twin = found.length && rank(found[0]) === 0;
      options.splice(newFirst && !twin ? 0 : options.length, 0, { name: typed, fresh: true });
    }
    list.replaceChildren(...options.map(nodeFor));
    highlight(0);
  }

  function nodeFor({ name, fresh }, place) {
    const node = make("div", { role: "option", id: `option-${place}` }, shortened(name));
    if (fresh) node.append(make("small", {}, "new class"));
    node.onclick = () => dialog.close(name);
    return node;
  }

  function highlight(place) {
    list.children[active]?.removeAttribute("aria-selected");
    active = place;
    list.children[place]?.setAttribute("aria-selected", "true");
    list.children[place]?.scrollIntoView({ block: "nearest" });
    input.setAttribute("aria-activedescendant", `option-${place}`);
  }

  input.oninput = offer;
  input.onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!options.length || event.isComposing || !(step || event.key === "Enter")) return;
    event.preventDefault();
    if (step) highlight((active + step + options.length) % options.length);
    else dialog.close(options[active].name);
  };
  byId("picker-title").textContent = title;
  input.placeholder = newFirst ? "The new class's name" : "Type to find a class";
  [input.value, dialog.returnValue] = [typedAhead, ""];
  dialog.showModal();
  offer();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue)));
}
