// All that the page shows is built here, from elements and text nodes. No text is ever parsed as markup.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === 'function') node.addEventListener(name, value);
    else node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter(child => child || child === 0));
  return node;
}

export const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);

// show replaces what an element holds. It leaves alone what has not changed, and with it the focus and the selection.
export function show(id, ...children) {
  const old = document.getElementById(id), fresh = fill(old.cloneNode(), {}, children);
  if (!fresh.isEqualNode(old)) old.replaceChildren(...fresh.childNodes);
}

export const none = text => html('p', {class: 'none'}, text);

export const pill = (text, tone) => html('span', {class: `pill ${tone}`}, text);

export const table = (titles, rows) =>
  html('table', {}, html('thead', {}, html('tr', {}, titles.map(title => html('th', {}, title)))), html('tbody', {}, rows));

export const cells = (...contents) => contents.map(content => html('td', {}, content));

export const number = n => Math.round(n).toLocaleString('en');

export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? '' : 's'}`;

export function span(seconds) {
  const [size, unit] = [[86400, 'd'], [3600, 'h'], [60, 'min']].find(([size]) => seconds >= 2 * size) ?? [1, 's'];
  return `${Math.max(0, Math.floor(seconds / size))} ${unit}`;
}

export const moment = time => html('time', {datetime: time, title: time}, time.slice(0, 19).replace('T', ' '));
