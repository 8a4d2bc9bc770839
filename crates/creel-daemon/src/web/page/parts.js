// The page's building blocks. Whatever comes from a job enters the document as a text node.

function build(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter((child) => child !== null && child !== undefined));
  return node;
}

export const html = (tag, attributes, ...children) =>
  build(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export function bytes(count) {
  const units = ["B", "KB", "MB", "GB", "TB", "PB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), units.length - 1);
  return `${Number((count / 1024 ** power).toFixed(1))} ${units[power]}`;
}

// In UTC, as the log and the explanations are.
export const clock = (ms) => `${new Date(ms).toISOString().slice(11, 19)}Z`;
export const link = (href, text) => html("a", { href }, text);
const ID = /\b(application_\d+_\d+|container_(?:e\d+_)?\d+_\d+_\d+_\d+)\b/;
export const withLinks = (text) =>
  text.split(ID).map((part, index) => (index % 2 ? link(`/${part.split("_")[0]}s/${part}`, part) : part));
export const flagged = (isBad, text) => html("span", { class: isBad ? "bad" : "" }, text);
export const section = (title, ...children) => html("section", { "data-key": [title].flat().map((it) => it.textContent ?? it)[0] }, html("h2", {}, title), ...children);
export const nothing = (text) => html("p", { class: "empty" }, text);
export const verbatim = (text) => html("div", { class: "scroll", tabindex: 0 }, html("pre", {}, text));

export const figures = (pairs) =>
  html("section", { class: "figures" }, pairs.map(([name, value]) => html("div", {}, html("b", {}, value), name)));

export function bar(part, whole) {
  const share = whole > 0 ? Math.min(part / whole, 1) : 0;
  const percent = `${Math.round(share * 100)}%`;
  return svg("svg", { class: share > 0.9 ? "bar high" : "bar", role: "img", "aria-label": percent }, svg("rect", { width: percent, height: "100%" }));
}

// A column is [heading, cell of a row, class].
export function table(rows, columns, ifEmpty) {
  if (rows.length === 0) return nothing(ifEmpty);
  const line = (key, tag, cell) =>
    html("tr", key ? { "data-key": key } : {}, columns.map((it) => html(tag, { class: it[2] ?? "", "data-name": it[0] }, html("span", {}, cell(it)))));
  const body = rows.map((row) => line(row.id ?? (row.at_ms && `${row.at_ms} ${row.text}`), "td", (column) => column[1](row)));
  return html("div", { class: "scroll", tabindex: 0 }, html("table", {}, line("heading", "th", (column) => column[0]), body));
}

// A series is [name, class, value of a point]. Each of the kills is a time.
export function chart(points, series, format, kills = []) {
  if (points.length < 2) return nothing("Too few readings for a chart.");
  const [width, height, left, top, bottom] = [Math.min(innerWidth - 66, 1100), 200, 66, 10, 176];
  const [first, last] = [points[0].at_ms, Math.max(points.at(-1).at_ms, ...kills)];
  const highest = Math.max(...points.flatMap((point) => series.map((line) => line[2](point))), 0.01);
  const x = (ms) => left + ((width - left - 4) * (ms - first)) / Math.max(last - first, 1);
  const y = (value) => bottom - ((bottom - top) * value) / highest;
  const rules = [0, highest / 2, highest].flatMap((value) => [
    svg("line", { x1: left, x2: width, y1: y(value), y2: y(value) }),
    svg("text", { x: left - 8, y: y(value) + 4, "text-anchor": "end" }, format(value)),
  ]);
  const times = [[first, "start"], [last, "end"]].map(([ms, anchor]) =>
    svg("text", { x: x(ms), y: height - 4, "text-anchor": anchor }, clock(ms)));
  const lines = series.map(([, kind, value]) =>
    svg("polyline", { class: kind, points: points.map((point) => `${x(point.at_ms)},${y(value(point))}`).join(" ") }));
  const marks = kills.filter((ms) => ms >= first).map((ms) => svg("line", { class: "kill", x1: x(ms), x2: x(ms), y1: top, y2: bottom }));
  const names = marks.length > 0 ? [...series, ["killed", "bad"]] : series;
  const legend = html("div", { class: "legend" }, names.map(([name, kind]) => html("span", { class: kind }, name)));
  const picture = { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": names.map(([name]) => name).join(", ") };
  return html("div", {}, svg("svg", picture, rules, times, lines, marks), legend);
}

const keyOf = (node) => `${node.nodeName} ${node.getAttribute?.("data-key") ?? ""}`;

// Changes only what differs, so that focus, scrolling and a click under way stay where they are.
// Text that the reader has selected waits, and so does whatever has the focus and would be removed.
export function update(parent, wanted) {
  const selection = getSelection();
  const isSelected = (node) => !selection.isCollapsed && selection.containsNode(node, true);
  const isInUse = (node) => isSelected(node) || node.contains(document.activeElement);
  const keys = new Set(wanted.map(keyOf));
  const unused = new Map();
  for (const node of [...parent.childNodes]) {
    if (keys.has(keyOf(node))) unused.set(keyOf(node), [...(unused.get(keyOf(node)) ?? []), node]);
    else if (!isInUse(node)) node.remove();
  }
  let place = parent.firstChild;
  for (const fresh of wanted) {
    const old = unused.get(keyOf(fresh))?.shift();
    const node = old ?? fresh;
    if (node === place || (old && isInUse(old))) place = node.nextSibling;
    else parent.insertBefore(node, place);
    if (!old) continue;
    if (old.nodeType === Node.TEXT_NODE) {
      if (old.data !== fresh.data && !isSelected(old)) old.data = fresh.data;
      continue;
    }
    for (const { name } of [...old.attributes]) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
    for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
    update(old, [...fresh.childNodes]);
  }
  for (const node of [...unused.values()].flat()) if (!isInUse(node)) node.remove();
}
