// One task: its reference beside the episode of one model, or of two.

const CLIP = 900;

// Long text is folded on the screen, since one reply can fill many of them. A printed page has all of it.
function folded(selector, text) {
  const lines = text.slice(0, CLIP).split("\n").slice(0, 12).join("\n");
  if (text.length < lines.length + 80) return text && h(selector, text);
  const unfold = () => element.replaceChildren(text);
  const element = h(selector, lines, h("span.rest", text.slice(lines.length)), h("span.hint", "… ", h("button.link", { onclick: unfold }, `Show all ${text.length} characters`)));
  return element;
}

// JSON is given line breaks, and nothing else in it changes: 1.0 stays 1.0.
function indented(text) {
  try {
    JSON.parse(text);
  } catch {
    return text;
  }
  let depth = 0;
  const line = (step = 0) => `\n${"  ".repeat(Math.min((depth += step), 30))}`;
  const spaced = { "{": () => `{${line(1)}`, "[": () => `[${line(1)}`, "}": () => `${line(-1)}}`, "]": () => `${line(-1)}]`, ",": () => `,${line()}`, ":": () => ": " };
  return text.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|\{\}|\[\]|[{}[\],:]|\s+/g, (token) => spaced[token]?.() ?? token.trim());
}

// Its content is made when it is first opened.
function drawer(title, content) {
  const element = h("details", h("summary", title));
  element.addEventListener("toggle", () => element.append(h("div", content())), { once: true });
  return element;
}

const whole = (text) => drawer(`In full (${text.length.toLocaleString("en")} characters)`, () => h("div.text.whole", indented(text)));

const thought = (text) => text && h("div.thinking", h("b", "Thinking"), folded("div.text", text));

function entryBox(entry, { number, diverges, who } = {}) {
  if (!entry) return h("div.entry.none");
  const [ok, cause] = entry[rules()];
  const verdict = ok == null ? "" : ok ? "good" : "bad";
  return h(
    `div.entry.${verdict}.${diverges ? "diverges" : ""}`,
    who && h("div.who", who),
    h(
      "div.label",
      number && h("span.number", number),
      h("b", entry.label),
      verdict && h(`span.verdict.${verdict}`, { title: ok ? "right" : "wrong" }, ok ? "✓" : "✗"),
      diverges && h("span.tag.bad", "first divergence"),
    ),
    cause && h("div.cause", cause),
    thought(entry.thinking),
    folded("div.text", entry.text),
    folded("div.text.aside", entry.note),
    entry.full && whole(entry.full),
  );
}

function figure(id, index) {
  const [name, { data, problem }] = [`Image ${index + 1}`, run.images[id]];
  if (!data) return h("figure.missing", h("figcaption", `${name}: ${problem}`));
  const image = h("img", { src: data, alt: name, onclick: () => image.classList.toggle("large") });
  return h("figure", image, h("figcaption", name));
}

const episodeName = (dataset, { task, repeat }) => task + (dataset.repeats > 1 ? ` · run ${repeat + 1}` : "");
const points = (found) => (!found ? "unscored" : found[1] === 1 ? trimmed(found[0]) : found.map(trimmed).join("/"));
const hue = (metric, [value, total]) => (isSuccessRate(metric) ? (value >= total ? "good" : value ? "warn" : "bad") : metric.better === "lower" && value ? "bad" : "");
const shownMetrics = ({ dataset, episode }) => inForce(dataset).filter(({ name }) => episode.scores[name] !== undefined);

const groupNames = (dataset, task) => Object.entries(task.slices).flatMap(([slice, found]) => found.filter((group) => group !== run.no_value).map((group) => groupKey(slice, groupName(dataset, group))));

// An episode's tags, as [text, hue].
function outcomes(dataset, episode) {
  const unscored = isUnscored(dataset, episode) && (isUndecided(dataset, episode) ? "unscored" : "partly scored");
  return [[failureOf(dataset, episode), "bad"], [unscored, "warn"]].filter(([text]) => text);
}

const outcomeTag = (dataset, episode) => outcomes(dataset, episode).map(([text, hue]) => h(`span.tag.${hue}`, text));

// An episode's scores as [metric, score], with harm first. A fault that did not happen is left out.
const chipsOf = (side) =>
  shownMetrics(side)
    .sort((a, b) => b.harm - a.harm)
    .map((metric) => [metric, side.episode.scores[metric.name]])
    .filter(([metric, found]) => found?.[0] !== 0 || isSuccessRate(metric));

const chips = (side) => h("div.chips", chipsOf(side).map(([metric, found]) => h(`span.chip.${found ? hue(metric, found) : ""}`, { title: metric.description }, `${metric.name} `, h("b", points(found)))));

// The class of failure with its meaning, and each order in words.
function outline({ dataset, episode, orders }) {
  const failure = failureOf(dataset, episode);
  return [note(failure && meaningOf(dataset, failure)), orders.map((order) => h("div.order", entryBox(order)))];
}

const harms = ({ dataset, episode, reasons, who }) =>
  harmsOf(dataset, episode).map(({ name, description }) => h("p.harm", h("b", `${name} by ${who}: `), reasons[name]?.text || description));

// Each side is { dataset, result, episode }. The second may lack its episode.
async function episodeCard(sides) {
  const [{ dataset, episode }] = sides;
  const task = (await tasksOf(dataset)).get(episode.task);
  const { question, key, images, reference, stepwise } = await taskTexts(dataset, task);
  const twoDatasets = unique(sides.map((side) => side.dataset)).length > 1;
  const played = [];
  for (const side of sides.filter((side) => side.episode)) {
    const who = plainName(side.result) + (twoDatasets ? ` on ${side.dataset.name}` : "");
    played.push({ ...side, who, ...(await episodeTexts(side.result, side.episode)), divergence: side.episode[rules()]?.divergence });
  }
  const columns = [{ who: "Reference", entries: [...reference, ...played[0].expected] }, ...played];
  const box = ({ entries, divergence, who }, index) => entryBox(entries[index], { number: stepwise && index + 1, diverges: index === divergence, who });
  const rows = [...Array(Math.max(...columns.map(({ entries }) => entries.length))).keys()];
  const steps = stepwise
    ? rows.map((index) => columns.map((column) => box(column, index)))
    : columns.map((column) => h("div.column", column.entries.map((_, index) => box(column, index))));
  const title = (side) => h("div.side", h("h3", side.who, outcomeTag(side.dataset, side.episode)), chips(side), outline(side));
  const remark = ({ who, episode, entries, divergence }) => {
    if (!episode.corrected) return note(`${who} has no transcript for this task. The reasons below, or the run's log, say why.`);
    return divergence != null && divergence >= entries.length && note(`The reference goes on where ${who} stopped.`);
  };
  return card(
    null,
    h("div.heading", h("h2", `Task ${episodeName(dataset, episode)}`), h("span.note", groupNames(dataset, task).join(" · "))),
    played.map(harms),
    h("div.task", h("div", folded("div.text.asked", question), key && h("div.key", h("b", "Answer key"), folded("div.text", key))), images.map(figure)),
    played.length < sides.length && note(`${plainName(sides[1].result)} did not play this task.`),
    h("div.steps", { style: { "--columns": columns.length } }, h("h3.reference", "Reference"), played.map(title), steps),
    played.map(remark),
    played.map((side) => [reasons(side, played.length > 1), prompts(side, played.length > 1)]),
    drawer("What the scores mean", () => [note("A score of 1 is 100% for this episode."), definitions(played.flatMap(chipsOf).map(([metric]) => [metric.name, metric.description])), rulesNote([dataset])]),
  );
}

// Metrics that give the same reason, as when an outage left them all unscored, share a box.
function reasons(side, naming) {
  const explained = new Map();
  for (const { name } of shownMetrics(side)) {
    const found = { ...side.reasons[name], score: side.episode.scores[name], votes: side.episode.votes[name] ?? {} };
    const key = JSON.stringify(found);
    if (side.reasons[name]) explained.set(key, [[...(explained.get(key)?.[0] ?? []), name], found]);
  }
  const box = ([names, { text, details, votes, score }]) =>
    h(
      "div.reason",
      h(
        "div.label",
        h("b", names.join(", ")),
        h("span.tag", score ? score.map(trimmed).join(" of ") : "unscored"),
        Object.entries(votes).map(([judge, vote]) => h("span.note", `${judge} ${trimmed(vote)}`)),
        isSplit(votes) && h("span.tag.warn", "jury split"),
      ),
      folded("div.text", text),
      details.map((entry) => entryBox(entry)),
    );
  return explained.size > 0 && [h("h3", "Reasons and verdicts", naming && `: ${side.who}`), [...explained.values()].map(box)];
}

function prompts({ conversations, who, episode }, naming) {
  const message = ([role, text, thinking]) => h("div.entry", h("div.label", h("b", role)), thought(thinking), h("div.text.whole", text));
  const conversation = ({ by, tools, messages }, index) =>
    drawer(`${index + 1}. With the ${by}: ${plural(messages.length, "message")}`, () => [tools && message(["tools", indented(JSON.stringify(JSON.parse(tools)))]), messages.map(message)]);
  const rest = note("To see what judges were sent too, run ", h("code", `medcta show RUN --task ${episode.task}`), ".");
  return conversations.length > 0 && h("div.prompts", h("h3", "Exact prompts", naming && `: ${who}`), conversations.map(conversation), rest);
}
