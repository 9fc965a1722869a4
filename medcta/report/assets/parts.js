// What every view is built from. Text enters the page only through h(), as text nodes.

const run = JSON.parse(document.getElementById("data").textContent);
const MAX_COLUMNS = 8;
let state = new URLSearchParams(location.hash.slice(1));

function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  const first = children[0];
  if (first?.constructor === Object) {
    const { style = {}, data = {}, ...properties } = children.shift();
    Object.assign(element, properties);
    Object.assign(element.dataset, data);
    for (const [name, value] of Object.entries(style)) element.style.setProperty(name, value);
  }
  for (const child of children.flat(Infinity)) if (child || child === 0) element.append(child);
  return element;
}

const address = (choices) => new URLSearchParams(Object.entries(choices).filter(([, value]) => value));

// The choices live in the address, so that a view can be bookmarked and Back works.
function visit(choices, { replace = false } = {}) {
  state = address(choices);
  history[replace ? "replaceState" : "pushState"](null, "", `#${state}`);
  if (!replace) draw();
}

const change = (changes, options) => visit({ ...Object.fromEntries(state), ...changes }, options);

// A number that opens its episodes. Only the rules carry over, so no earlier filter can change what it opens.
function link(choices, ...children) {
  const to = { view: "tasks", rules: state.get("rules"), ...choices };
  return h("button.link", { data: { to: address(to) }, onclick: () => visit(to) }, ...children);
}

// An exact half goes to the even digit, as it does in the summary.
function fixed(number, digits = 2) {
  const tie = Math.abs(number * 2 ** (digits + 1)) % 2 === 1;
  const even = { minimumFractionDigits: digits, maximumFractionDigits: digits, roundingMode: "halfEven", useGrouping: false };
  return (tie ? number.toLocaleString("en", even) : number.toFixed(digits)).replace(/^-(?=[0.]+$)/, "");
}

const unique = (items) => [...new Set(items)];
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const signed = (number) => (number > 0 ? "+" : "") + fixed(number);
const trimmed = (number) => String(Number(fixed(number)));
const plural = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const percent = (share) => `${100 * Math.min(Math.max(share, 0), 1)}%`;
const naturally = new Intl.Collator("en", { numeric: true }).compare;
const roleName = (role) => (role === "scripted" ? role : `scripted ${role}`);
const plainName = ({ model, role }) => (role === "model" ? model : `${model} (${roleName(role)})`);
const named = ({ model, role }) => [h("span.name", model), role !== "model" && h("span.tag", ` ${roleName(role)}`)];
const colour = (index) => `var(--series-${index % 8})`;
const swatch = (index) => h("i.swatch", { style: { background: colour(index) } });
const note = (...children) => h("p.note", ...children);
const card = (title, ...children) => h("section.card", title && h("h2", title), ...children);
const empty = (...children) => card(null, h("p.empty", ...children));
const bullets = (kind, lines) => lines.length > 0 && h(`ul.${kind}`, lines.map((line) => h("li", line)));
const divider = (text) => h("tr.divider", h("td", { colSpan: 100 }, text));

// Items in as few even groups as keep a table within the page.
function inGroups(items, most = MAX_COLUMNS) {
  const size = Math.ceil(items.length / Math.ceil(items.length / most));
  return items.flatMap((_, index) => (index % size ? [] : [items.slice(index, index + size)]));
}

// On a phone each row becomes a card, in which a cell is headed by its label.
function table(kind, header, rows, labels) {
  const cell = (tag) => (content) => (content instanceof HTMLTableCellElement ? content : h(tag, content));
  const row = (tag) => (cells) => (Array.isArray(cells) ? h("tr", cells.map(cell(tag))) : cells);
  const [head, body] = [header.map(row("th")), rows.map(row("td"))];
  labels ??= [...head.at(-1).cells].map((title) => (title.querySelector(".axis") ? "" : title.textContent));
  const keys = [...head.at(-1).cells].map((title) => title.querySelector(".swatch")?.style.background);
  for (const td of body.flatMap((line) => [...line.cells].slice(1))) {
    td.dataset.label = labels[td.cellIndex].replaceAll("_", "_\u200b");
    if (keys[td.cellIndex]) td.style.setProperty("--swatch", keys[td.cellIndex]);
  }
  return h("div.scroll", h(`table.${kind}`, h("thead", head), h("tbody", body)));
}

// A labelled list of [value, text] options. Returns the control and the chosen value. `clears` names the
// choices that a change makes void. With `strict`, a value that is not offered gives undefined, not the first.
function choice(key, label, options, { clears = [], strict = false } = {}) {
  const wanted = state.get(key);
  const unknown = strict && wanted && !options.some(([value]) => value === wanted);
  const offered = unknown ? [[wanted, `${wanted} (not here)`], ...options] : options;
  const [chosen, text] = offered.find(([value]) => value === wanted) ?? offered[0] ?? [];
  const items = offered.map(([value, text]) => h("option", { value, selected: value === chosen }, text));
  const onchange = () => change({ ...Object.fromEntries(clears.map((name) => [name, ""])), [key]: select.value });
  const select = h("select", { id: `choose-${key}`, onchange }, items);
  const control = h("div.control", h("label", { htmlFor: select.id }, label), select, h("b.printed", text));
  return [control, unknown ? undefined : chosen];
}

const chooseName = (key, label, names, how) => choice(key, label, names.map((name) => [name, name]), how);

function chooseDataset(datasets = run.datasets, how) {
  const [control, name] = chooseName("dataset", "Dataset", datasets.map((dataset) => dataset.name), how);
  return [control, datasetNamed(name)];
}

function chooseResult(results, how, key = "model", label = "Model") {
  const [control, chosen] = choice(key, label, results.map((result) => [keyOf(result), plainName(result)]), how);
  return [control, results.find((result) => keyOf(result) === chosen)];
}

// A score with its marks. `opens` holds the choices that list its episodes, and `metric` gives it its unit.
function score(cell, opens, metric) {
  if (cell?.value == null) return h("span.absent", cell?.text ?? "–");
  return h(
    "span.score",
    h("span", { data: { unit: metric ? unitOf(metric) : "" } }, opens ? link(opens, cell.text) : cell.text),
    cell.partial && h("abbr.flag.partial", { title: "Estimated from the scored tasks" }, "*"),
    cell.at_floor && h("abbr.flag", { title: "Does not beat the scripted floor" }, "!"),
    cell.doubted && h("abbr.flag.partial", { title: "May measure a fault in the set-up: see the warnings" }, "?"),
  );
}

const interval = (cell) => (cell?.low == null ? "" : `${fixed(cell.low, 1)} to ${fixed(cell.high, 1)}`);

// A score and its interval on a line, with ticks at the floor, the ceiling and, on a scale of differences, zero.
function plot(cell, { floor, ceiling, lower, from = 0, to = 100 } = {}) {
  if (cell?.value == null) return null;
  const at = (value) => percent((value - from) / (to - from));
  const span = { left: at(cell.low), right: percent((to - cell.high) / (to - from)) };
  return h(
    `div.plot.${cell.at_floor ? "low" : ""}`,
    floor && h(`i.floor.${lower ? "above" : ""}`, { style: { [lower ? "left" : "width"]: at(floor[0]) } }),
    ceiling && h("i.ceiling", { style: { left: at(ceiling[0]) } }),
    from < 0 && h("i.zero", { style: { left: at(0) } }),
    cell.low != null && h("i.range", { style: span }),
    h("i.point", { style: { left: at(cell.value) } }),
  );
}

const axis = ({ from, to }) => h("div.axis", [0, 1, 2, 3, 4].map((step) => h("span", trimmed(from + (step * (to - from)) / 4))));
const bounds = (dataset, metric) => ({ floor: dataset.floor[metric], ceiling: dataset.ceiling[metric], lower: metricNamed(dataset, metric).better === "lower" });

const plotLegend = () =>
  h(
    "p.legend",
    h("span", plot({ value: 50, low: 15, high: 85 }), "score and 95% interval"),
    h("span", h("div.plot", h("i.floor", { style: { width: "60%" } })), "floor: the best script that ignores the question"),
    h("span", h("div.plot", h("i.ceiling", { style: { left: "50%" } })), "ceiling: the reference solution"),
    h("span", h("b.flag", "!"), "does not beat the floor"),
    h("span", h("b.flag.partial", "*"), "some tasks are unscored"),
  );
