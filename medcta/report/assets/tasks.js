// The task browser: a filtered list of episodes, and one of them in full.

const PAGE = 500;
const PLACE = ["task", "repeat"];

// The controls, and what they choose. `unknown` names a choice in the address that this report does not hold.
async function chooseEpisodes() {
  const controls = [];
  const picked = ([control, value]) => (controls.push(control), value);
  const strict = (...clears) => ({ strict: true, clears });
  const dataset = picked(chooseDataset(run.datasets, strict(...PLACE, "metric", "show", "group", "search", "vdataset", "vmetric")));
  if (!dataset) return { controls, unknown: "dataset" };
  const result = picked(chooseResult(dataset.results, strict()));
  if (!result) return { controls, unknown: "model" };

  const otherDataset = datasetNamed(state.get("vdataset") ?? dataset.name);
  if (!otherDataset) return { controls, unknown: "vdataset" };
  const suffix = otherDataset === dataset ? "" : ` on ${otherDataset.name}`;
  const rivals = [["", "nobody"], ...otherDataset.results.map((other) => [keyOf(other), plainName(other) + suffix])];
  const versus = picked(choice("versus", "Beside", rivals, strict(...(Object.hasOwn(LEADS, state.get("show")) ? ["show"] : []))));
  if (versus === undefined) return { controls, unknown: "versus" };
  const name = picked(chooseMetric(dataset, ({ kind }) => kind === "share" || kind === "count", strict("vmetric")));
  if (!name) return { controls, unknown: "metric" };

  const [metric, tasks, episodes] = [ruled(dataset, name), await tasksOf(dataset), await unpack(result)];
  const other = versus && { dataset: otherDataset, result: resultOf(otherDataset, versus), metric: ruled(otherDataset, state.get("vmetric") ?? name) };
  if (other) other.episodes = await unpack(other.result);
  const pair = other && pairUp(episodes, metric.name, other.episodes, other.metric?.name);
  const offered = filters(dataset, episodes, metric, pair).filter(([key, , test]) => !key || key === state.get("show") || episodes.some(test));
  // A class of failure that another model or the other rules had is still a filter here, and matches nothing.
  if (/^\w+:/.test(state.get("show")) && !offered.some(([key]) => key === state.get("show"))) offered.push([state.get("show"), `${state.get("show").replace(":", ": ")} (none here)`, () => false]);
  const show = picked(choice("show", "Show", offered, strict(...PLACE)));
  if (show === undefined) return { controls, unknown: "show" };

  const named = [...tasks.values()].flatMap((task) => Object.entries(task.slices).flatMap(([s, found]) => found.map((g) => [groupKey(s, g), groupKey(s, groupName(dataset, g))])));
  const groups = [...new Map(named)].sort(([a], [b]) => naturally(a, b));
  const group = groups.length ? picked(choice("group", "Slice", [["", "all"], ...groups], strict(...PLACE))) : "";
  if (group === undefined) return { controls, unknown: "group" };
  const inGroup = episodes.filter((episode) => !group || groupsOf(tasks.get(episode.task)).includes(group));
  const matching = inGroup.filter(offered.find(([key]) => key === show)[2]);
  return { controls, dataset, result, metric, other, show, tasks, episodes, inGroup, matching };
}

async function tasksView() {
  const chosen = await chooseEpisodes();
  const { controls, unknown, dataset, result, metric, other, tasks, episodes, matching } = chosen;
  if (unknown) return [h("div.controls", controls), empty(`The address asks for “${state.get(unknown)}”, which is not here. Choose another above.`)];
  const [list, detail, count, total] = [h("div.list"), h("div.detail"), h("b.count"), h("span.tally")];
  // A baseline plays each task once, so its one episode stands for every repeat.
  const isWanted = ({ task, repeat }) => task === state.get("task") && (isAdded(result) || repeat === Number(state.get("repeat")));
  const rivals = other && new Map(other.episodes.map((episode) => [`${episode.repeat} ${episode.task}`, episode]));
  const rivalOf = ({ task, repeat }) => rivals.get(`${repeat} ${task}`) ?? rivals.get(`0 ${task}`);
  // Two sides can differ on a task and still tie in one of its repeats.
  const leadIn = (episode) => pairUp([episode], metric.name, [rivalOf(episode)].filter(Boolean), other.metric?.name).lead.get(episode.task);
  const isExample = (episode) => !["differ", "ahead", "behind"].includes(chosen.show) || LEADS[chosen.show][1](leadIn(episode));
  let [found, opening, searching] = [[], 0, 0];

  // The address decides which task is open, whatever the filters list.
  const open = async () => {
    const [turn, episode] = [++opening, episodes.find(isWanted)];
    for (const button of list.children) button.ariaCurrent = button.episode && button.episode === episode ? "true" : null;
    const absent = state.get("task") ? `${plainName(result)} has no episode of task “${state.get("task")}” in ${dataset.name}.` : "No episode matches.";
    const sides = episode && [{ dataset, result, episode }, ...(other ? [{ ...other, episode: rivalOf(episode) }] : [])];
    const content = episode ? await episodeCard(sides).catch((error) => empty(error.message)) : empty(absent);
    const stray = episode && !found.includes(episode) && bullets("warnings", ["This episode does not match the filters, so it is not in the list."]);
    const elsewhere = episode && !isExample(episode) && bullets("labels", ["The difference on this task comes from another of its runs."]);
    if (turn === opening) detail.replaceChildren(h("div", stray || elsewhere, content));
  };
  const pick = ({ task, repeat }) => change({ dataset: dataset.name, model: keyOf(result), task, repeat }, { replace: true });
  const item = (episode) => {
    const onclick = async () => (pick(episode), await open(), detail.querySelector("h2")?.scrollIntoView({ block: narrow() ? "start" : "nearest" }));
    const mark = (scores, shown) => scores?.[shown?.name] && h(`span.chip.${hue(shown, scores[shown.name])}`, points(scores[shown.name]));
    const marks = h("span.marks", mark(episode.scores, metric), other && mark(rivalOf(episode)?.scores, other.metric));
    const { task, repeat } = episode;
    const texts = [h("b", episodeName(dataset, episode)), outcomeTag(dataset, episode), h("span.question", tasks.get(task).preview)];
    return h("button", { episode, onclick, data: { task, repeat } }, marks, texts);
  };
  const fill = (limit) => {
    const buttons = found.slice(0, Math.max(limit, found.findIndex(isWanted) + 1)).map(item);
    const more = h("button.link", { onclick: () => fill(buttons.length + PAGE) }, "Show more");
    list.replaceChildren(...buttons, ...(found.length > buttons.length ? [more] : []));
    return open();
  };
  const refresh = async () => {
    const turn = ++searching;
    [count.textContent, printed.textContent] = ["Searching…", input.value.trim()];
    const hits = await search(dataset, result, matching, () => turn === searching).catch((error) => error);
    if (turn !== searching) return;
    found = hits instanceof Error ? [] : hits.sort((a, b) => tasks.get(a.task).index - tasks.get(b.task).index || a.repeat - b.repeat);
    count.textContent = hits.message ?? `${found.length} of ${plural(episodes.length, "episode")}`;
    total.textContent = found.length ? describe(chosen, found) : "";
    if (!state.get("task") && found.length && detail.isConnected) pick(found.find(isExample) ?? found[0]);
    await fill(PAGE);
  };
  list.onkeydown = (event) => {
    const next = event.target[{ ArrowDown: "nextSibling", ArrowUp: "previousSibling" }[event.key]];
    if (next) event.preventDefault(), next.focus(), next.click();
  };
  const oninput = () => (change({ search: input.value, task: "", repeat: "" }, { replace: true }), refresh());
  const printed = h("b.printed");
  const input = h("input", { id: "search", type: "search", placeholder: "any text", value: state.get("search") ?? "", oninput });
  const searchControl = h("div.control.search", h("label", { htmlFor: input.id }, "Search"), input, printed);
  const labels = [...labelsOf(dataset), ...markingCaution(dataset)];
  return h("div", { whenShown: refresh }, h("div.controls", controls, searchControl), bullets("labels", labels), h("p.found", count, total), h("div.browser", list, detail));
}

const narrow = () => matchMedia("(max-width: 900px)").matches;

// What the listed episodes add up to, which is the number that opened them.
function describe({ dataset, metric, other, show, inGroup }, found) {
  const { name, kind } = metric;
  const tasks = `, of ${plural(unique(found.map(({ task }) => task)).length, "task")}. `;
  // These lists leave out the episodes that lack a verdict, and the judged ones stand for them.
  const among = /^(counted|nonzero|paired|cause:.*)$/s.test(show) && !state.get("search") ? inGroup : found;
  const lacking = among.filter((episode) => lacksVerdict(episode, name)).length;
  const weighed = lacking ? ` The judged episodes also stand for ${lacking} with no verdict.` : "";
  const added = (episodes, name, among) => sums([...byTask(episodes, name, among).values()]);
  const [[value, total], whole] = [added(found, name, among), added(inGroup, name)[1]];
  if (show.startsWith("confusion:")) return `${tasks}They hold ${plural(found.flatMap(confusionOf).filter((pair) => pairKey(...pair) === show).length, "such choice")}.`;
  if (show.startsWith("cause:")) {
    const corrected = correctionOf(dataset, name)?.name ?? name;
    const weight = weightOf(inGroup, corrected);
    const gained = sum(found.map((episode) => weight(episode) * causesOf(dataset, episode, name)[show.slice("cause:".length)]));
    return `${tasks}This correction moves ${corrected} by ${signed((100 * gained) / added(inGroup, corrected)[1])} points.`;
  }
  if (kind === "count") return `${tasks}They hold ${trimmed(sum(found.map(({ scores }) => scores[name]?.[0] ?? 0)))} of ${name}.`;
  if (!total) return tasks;
  const { first, second, lead } = other ? pairUp(show === "paired" ? among : found, name, other.episodes, other.metric?.name) : {};
  if (lead?.size) return `${tasks}${name} is ${fixed(100 * ratio(first))} against ${fixed(100 * ratio(second))}, a difference of ${signed(100 * (ratio(first) - ratio(second)))}.${weighed}`;
  if (show === "nonzero") return `${tasks}They make up ${name}: ${trimmed(value)} of ${trimmed(whole)} is ${fixed((100 * value) / whole)}%.${weighed}`;
  return `${tasks}${name} over these: ${trimmed(value)} of ${trimmed(total)} is ${fixed((100 * value) / total)}%.${weighed}`;
}

// The episodes that hold every word searched for. It reads one pack after another, and stops when not `wanted`.
async function search(dataset, result, episodes, wanted) {
  const words = (state.get("search") ?? "").toLowerCase().split(/\s+/).filter(Boolean);
  if (!words.length) return [...episodes];
  const [tasks, hits] = [await tasksOf(dataset), []];
  for (const episode of episodes) {
    if (!wanted()) break;
    const task = tasks.get(episode.task);
    const [{ question, key, reference }, { entries, orders, reasons }] = [await taskTexts(dataset, task), await episodeTexts(result, episode)];
    const verdicts = inForce(dataset).flatMap(({ name }) => reasons[name] ?? []);
    const lines = [...reference, ...orders, ...entries, ...verdicts.flatMap(({ details }) => details)].map((e) => [e.label, e.thinking, e.text, e.note, e[rules()][1], e.full]);
    const tags = [groupNames(dataset, task), outcomes(dataset, episode).map(([text]) => text), chipsOf({ dataset, episode }).map(([{ name }, found]) => `${name} ${points(found)}`)];
    const text = [episode.task, question, key, tags, verdicts.map(({ text }) => text), lines].flat(Infinity).join("\n").toLowerCase();
    if (words.every((word) => text.includes(word))) hits.push(episode);
  }
  return hits;
}
