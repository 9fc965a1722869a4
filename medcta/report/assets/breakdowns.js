// Scores by slice, failures by class, and the confusion matrix.

const shaded = (share, hue) => ({ background: `color-mix(in srgb, var(--${hue}) ${percent(0.35 * share)}, transparent)` });

function tally(items) {
  const counts = new Map();
  for (const item of items) counts.set(item, (counts.get(item) ?? 0) + 1);
  return counts;
}

const episodesByResult = async (dataset) => new Map(await Promise.all(dataset.results.map(async (r) => [r, await unpack(r)])));

async function slicesView() {
  const sliced = run.datasets.filter((dataset) => dataset.slices.length);
  if (!sliced.length) return empty("The tasks of this run have no slices.");
  const [datasetControl, dataset] = chooseDataset(sliced);
  const [sliceControl, slice] = chooseName("slice", "Slice", dataset.slices);
  const [metricControl, name] = chooseMetric(dataset, ({ kind }) => kind === "share");
  if (!name) return empty(`${dataset.name} has no score that can be sliced.`);
  const [metric, tasks, episodes] = [ruled(dataset, name), await tasksOf(dataset), await episodesByResult(dataset)];
  const groupsIn = ({ task }) => tasks.get(task).slices[slice] ?? [];
  const inGroup = (result, group) => episodes.get(result).filter((e) => groupsIn(e).includes(group));
  const applies = ({ scores }) => scores[metric.name] !== undefined;
  const groups = unique([...tasks.values()].flatMap((task) => task.slices[slice] ?? [])).sort(naturally);
  const size = (group) => unique(dataset.results.flatMap((result) => inGroup(result, group).filter(applies).map(({ task }) => task))).length;
  const sizes = new Map(groups.map((group) => [group, size(group)]));
  const cell = (result, group) => {
    const found = inGroup(result, group);
    const counted = byTask(found, metric.name);
    const parts = byCluster(counted, tasks);
    if (!parts.length || result.cells[metric.name].value == null) return score(found.some(applies) ? { text: "unscored" } : null);
    const shown = { ...share(parts), partial: found.some(({ scores }) => scores[metric.name] === null) };
    const opens = opened(dataset, result, name, shown);
    const style = shaded(shown.value / 100, metric.better === "lower" ? "bad" : "accent");
    return h("td", { style }, score(shown, opens && { ...opens, group: groupKey(slice, group) }, metric), h("small", interval(shown)), counted.size < run.small && h("small", `too small: ${plural(counted.size, "task")}`));
  };
  const test = (result) => dataset.tests.find((found) => [keyOf(result), slice, metric.name].every((key, index) => key === found[index]))?.[3];
  const tests = (results) => (results.some(test) ? [h("tr.test", ["Do the groups differ?", "", ...results.map(test)].map((text) => h("td", text)))] : []);
  const rows = (results) => groups.filter((group) => sizes.get(group)).map((g) => [groupName(dataset, g), sizes.get(g), ...results.map((r) => cell(r, g))]);
  const results = dataset.results.filter((result) => result.cells[metric.name]);
  return [
    h("div.controls", datasetControl, sliceControl, metricControl),
    bullets("labels", labelsOf(dataset)),
    bullets("warnings", dataset.doubts),
    card(
      `${metric.name} by ${slice}`,
      note(metric.description, " Under each score is its 95% interval, which is wide for a small group. ", h("b.flag.partial", "*"), " marks a group with unscored episodes. The test leaves out groups that are too small, and finds a difference by chance about 1 time in 20."),
      inGroups(results).map((some) => table("heat", [[slice, "Tasks", ...some.map(named)]], [...rows(some), ...tests(some)])),
      rulesNote([dataset]),
    ),
  ];
}

async function failuresView() {
  const [datasetControl, dataset] = chooseDataset();
  const episodes = await episodesByResult(dataset);
  const labels = [...labelsOf(dataset), ...markingCaution(dataset)];
  return [h("div.controls", datasetControl), await harmCard([dataset]), bullets("labels", labels), bullets("warnings", dataset.doubts), failuresCard(dataset, episodes), confusionCard(dataset, episodes)];
}

const markingCaution = (dataset) =>
  hasCorrections(dataset) && !dataset.marked_twice
    ? ["The scores follow the rules switch, but ticks and classes of failure were stored for one set of rules only"]
    : [];

function failuresCard(dataset, episodes) {
  const failures = (result) => episodes.get(result).map((episode) => failureOf(dataset, episode)).filter(Boolean);
  const totals = tally(dataset.results.flatMap(failures));
  const classes = [...totals.keys()].sort((a, b) => isHarm(b) - isHarm(a) || totals.get(b) - totals.get(a));
  const rows = (some) =>
    dataset.results.map((result) => {
      const [counts, all] = [tally(failures(result)), episodes.get(result).length];
      const scored = episodes.get(result).filter((episode) => !isUndecided(dataset, episode)).length;
      const others = sum(classes.filter((name) => !some.includes(name)).map((name) => counts.get(name) ?? 0));
      const count = (number, show) => counter(number, { ...whose(dataset, result), show });
      const part = (title, number, background) => h("i", { title, style: { width: percent(number / all), background } });
      const bar = h("div.stack", classes.map((name, index) => part(name, counts.get(name) ?? 0, colour(index))), part("unscored", all - scored, "var(--rule)"));
      const rest = [...(some.length < classes.length ? [others] : []), count(all - scored, "undecided"), count(scored - sum([...counts.values()]), "passed"), count(all, ""), bar];
      return [named(result), ...some.map((name) => count(counts.get(name), `failure:${name}`)), ...rest];
    });
  const rest = (some) => [...(some.length < classes.length ? ["Other classes"] : []), "Unscored", "No failure", "Episodes", "Share of episodes"];
  const header = (some) => ["Model", ...some.map((name) => [swatch(classes.indexOf(name)), name]), ...rest(some)];
  return card(
    "Failures by class",
    note(`Each episode counts once, and is unscored here only if it has no ${dataset.primary}. `, dataset.repeats > 1 && `Models play each task ${dataset.repeats} times and baselines once, so compare the bars.`),
    (classes.length ? inGroups(classes, classes.length > MAX_COLUMNS ? MAX_COLUMNS - 1 : MAX_COLUMNS) : [[]]).map((some) => table("bars", [header(some)], rows(some))),
    definitions(classes.map((name) => [name, meaningOf(dataset, name)])),
    rulesNote([dataset]),
  );
}

function confusionCard(dataset, episodes) {
  const results = dataset.results.filter((result) => episodes.get(result).some((episode) => confusionOf(episode).length));
  if (!results.length) return null;
  const [control, result] = chooseResult(results);
  const pairs = episodes.get(result).flatMap(confusionOf);
  const expected = unique([...dataset.classes, ...pairs.map(([name]) => name).sort(naturally)]);
  const chosen = unique([...expected, ...pairs.map(([, name]) => name).sort(naturally)]);
  const rows = (some) =>
    expected.map((wanted) => {
      const counts = tally(pairs.filter(([name]) => name === wanted).map(([, name]) => name));
      const total = sum([...counts.values()]);
      const cell = (name) => {
        const share = (counts.get(name) ?? 0) / (total || 1);
        const content = share > 0 && [link({ ...whose(dataset, result), show: pairKey(wanted, name) }, counts.get(name)), h("small", `${fixed(100 * share, 0)}%`)];
        return h("td", { style: shaded(Math.sqrt(share), name === wanted ? "good" : "bad") }, content);
      };
      return [wanted, ...some.map(cell), total];
    });
  return card(
    null,
    h("div.heading", h("h2", "Confusion matrix"), control),
    note("A row is the reference's answer or step, and a column is what the model gave in its place. Each number says how often, and opens those episodes."),
    inGroups(chosen).map((some) => table("heat.confusion", [["Reference", ...some, "Total"]], rows(some))),
  );
}
