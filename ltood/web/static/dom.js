// Building the page. Names only ever become text nodes or attribute values, never markup.

export const byId = (id) => document.getElementById(id);

export function make(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter((child) => child || child === 0));
  return node;
}

export const number = (count) => count.toLocaleString("en");
export const counted = (count, noun = "image") => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const percent = (share) => (share > 0.995 ? ">99%" : share < 0.005 ? "<1%" : `${Math.round(100 * share)}%`);
export const sentence = (text) => text[0].toUpperCase() + text.slice(1) + (text.endsWith(".") ? "" : ".");

// A name that loses its middle when there is no room, since classes often differ only at the end.
export function shortened(text, className = "") {
  const end = text.match(/[ _-][^ _-]{1,12}$/u)?.[0] ?? [...text].slice(-7).join("");
  const parts = [text.slice(0, text.length - end.length), end].map((part) => make("span", {}, part));
  return make("span", { className: `shortened ${className}`, title: text, ariaLabel: text, dir: "auto" }, ...parts);
}

// A picture that says so if its file has gone.
export function thumbnail(src, title) {
  const picture = make("img", { src, title, alt: "", loading: "lazy", decoding: "async", draggable: false });
  picture.onerror = () => picture.replaceWith(make("span", { className: "missing", title }, "no picture"));
  return picture;
}

let toastTimer;

export function toast(text, failed = false) {
  const node = byId("toast");
  node.textContent = text;
  node.classList.toggle("failed", failed);
  node.hidePopover(); // so that it comes out above a dialog that opened since
  node.showPopover();
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => node.hidePopover(), failed ? 9000 : 2500);
}
