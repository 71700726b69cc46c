// Builds elements. Whatever text is given stays text, and shows each character that it has.

export const byId = (id) => document.getElementById(id);

// These would hide or reorder a part of a command from whoever approves it.
const UNSEEN = /(?![\n\t])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu;

export const visible = (text) => String(text).replace(UNSEEN, (c) => `\\u{${c.codePointAt(0).toString(16)}}`);

/** `kind` is a tag and its classes, such as `span.badge.deny`. A child that is false or null is left out. */
export function make(kind, ...children) {
  const [tag, ...classes] = kind.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  element.append(...children.flat().filter((it) => it || it === 0).map((it) => (it instanceof Node ? it : visible(it))));
  return element;
}

export function button(kind, label, act) {
  return Object.assign(make(kind, label), { type: "button", onclick: act });
}

/** Makes `list` show `items`. An element whose key is still there stays, with its focus and whether it is open. */
export function show(list, items, key, build) {
  const old = new Map([...list.children].map((element) => [element.key, element]));
  const wanted = items.map((item) => old.get(key(item)) ?? Object.assign(build(item), { key: key(item) }));
  const kept = new Set(wanted);
  old.forEach((element) => kept.has(element) || element.remove());
  wanted.forEach((element, at) => list.children[at] === element || list.insertBefore(element, list.children[at] ?? null));
}
