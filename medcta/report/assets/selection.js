// Which episodes a number counts. The tables count with these tests, and the list of tasks filters with them.

const groupKey = (slice, group) => `${slice}: ${group}`;
const groupsOf = (task) => Object.entries(task.slices).flatMap(([slice, groups]) => unique(groups).map((g) => groupKey(slice, g)));
const groupName = (dataset, group) => (Object.hasOwn(dataset.group_names, group) ? `${group}: ${dataset.group_names[group]}` : group);
const pairKey = (expected, chosen) => `confusion:${expected} → ${chosen}`;
const isUnscored = (dataset, episode) => Object.values(episode.scores).includes(null) && inForce(dataset).some(({ name }) => episode.scores[name] === null);
const harmsOf = (dataset, episode) => dataset.metrics.filter(({ name, harm }) => harm && episode.scores[name]?.[0] > 0);
const isHarm = (failure) => failure.startsWith("harm: ");
// A correction belongs to the corrected metric, whichever rules are shown.
const causesOf = (dataset, episode, name) => episode.causes[name] ?? episode.causes[correctionOf(dataset, name)?.name] ?? {};
const isSplit = (votes = {}) => Math.max(...Object.values(votes)) - Math.min(...Object.values(votes)) >= run.split - ROUNDING;
const confusionOf = (episode) => episode[rules()]?.confusion ?? [];

// An episode can be classed if it did harm, or if its primary metric has a score. Other metrics may be unscored.
const isUndecided = (dataset, episode) => isUnscored(dataset, episode) && !episode.scores[ruled(dataset, dataset.primary).name] && !harmsOf(dataset, episode).length;

// An episode has at most one class, and an undecided one has none. A benchmark need not name every failure.
function failureOf(dataset, episode) {
  if (isUndecided(dataset, episode)) return null;
  const primary = ruled(dataset, dataset.primary);
  const [value, total] = (isRanked(dataset, primary.name) && episode.scores[primary.name]) || [];
  const worst = primary.better === "lower" ? value >= total && `worst score on ${dataset.primary}` : value === 0 && `no points on ${dataset.primary}`;
  return episode[rules()]?.failure || worst || null;
}

// As `paired` in cells.py. `lead` is, for each task with both scores, the first side's minus the second's.
function pairUp(episodes, metric, others, otherMetric) {
  const sides = [[episodes, metric], [others, otherMetric]].map(([all, name]) => [all.filter((e) => e.scores[name] !== null || lacksVerdict(e, name)), name]);
  const played = sides.map(([all]) => new Set(all.map(({ task }) => task)));
  const [ours, theirs] = sides.map(([all, name]) => {
    const common = all.filter(({ task }) => played.every((tasks) => tasks.has(task)));
    return new Map([...common.filter((e) => lacksVerdict(e, name)).map(({ task }) => [task, ABSENT]), ...byTask(common, name)]);
  });
  const tasks = [...ours.keys()].filter((task) => theirs.has(task));
  const [first, second] = [ours, theirs].map((parts) => tasks.map((task) => parts.get(task)));
  const leads = tasks.map((task, index) => [task, ratio([first[index]]) - ratio([second[index]])]);
  return { tasks, first, second, lead: new Map(leads.filter(([, lead]) => !Number.isNaN(lead))) };
}

const LEADS = {
  paired: ["tasks scored on both sides", () => true],
  differ: ["tasks on which they differ", (lead) => Math.abs(lead) > ROUNDING],
  ahead: ["tasks on which the first is higher", (lead) => lead > ROUNDING],
  behind: ["tasks on which the second is higher", (lead) => lead < -ROUNDING],
  tied: ["tasks on which they tie", (lead) => Math.abs(lead) <= ROUNDING],
};

// Every filter of the list, as [key, text, test]. `pair` is what pairUp gave, where two sides are shown.
function filters(dataset, episodes, metric, pair) {
  const { name } = metric;
  const failure = (episode) => failureOf(dataset, episode);
  const pairsOf = (episode) => confusionOf(episode).map((found) => pairKey(...found));
  const points = (test) => (episode) => episode.scores[name] && test(...episode.scores[name]);
  const sorted = (found) => unique(episodes.flatMap(found).filter(Boolean)).sort(naturally);
  return [
    ["", "all episodes", () => true],
    ...Object.entries(pair ? LEADS : {}).map(([key, [text, test]]) => [key, text, (e) => e.scores[name] && pair.lead.has(e.task) && test(pair.lead.get(e.task))]),
    ["counted", `scored on ${name}`, points(() => true)],
    ["lost", `${name} below full marks`, points((value, total) => isSuccessRate(metric) && value < total - ROUNDING)],
    ["full", `${name} at full marks`, points((value, total) => isSuccessRate(metric) && value >= total - ROUNDING)],
    ["nonzero", `${name} above zero`, points((value) => value !== 0)],
    ["split", `jury split on ${name}`, (episode) => isSplit(episode.votes[name])],
    ["failed", "any failure", failure],
    ["passed", "no failure", (episode) => !failure(episode) && !isUndecided(dataset, episode)],
    ...sorted(failure).map((found) => [`failure:${found}`, isHarm(found) ? found : `failure: ${found}`, (episode) => failure(episode) === found]),
    ["undecided", `unscored on ${dataset.primary}`, (episode) => isUndecided(dataset, episode)],
    ["unscored", "unscored on any metric", (episode) => isUnscored(dataset, episode)],
    ["scored", "scored on every metric", (episode) => !isUnscored(dataset, episode)],
    ...sorted((e) => Object.keys(causesOf(dataset, e, name))).map((cause) => [`cause:${cause}`, `corrected for: ${cause}`, (e) => Object.hasOwn(causesOf(dataset, e, name), cause)]),
    ...sorted(pairsOf).map((key) => [key, key.replace(":", ": "), (episode) => pairsOf(episode).includes(key)]),
  ];
}

// What a score opens. A success rate opens every episode that it rests on. A count or a rate of faults opens
// the episodes that have the fault, and a difference opens its two sides.
function opened(dataset, result, name, cell = result.cells[ruled(dataset, name).name]) {
  const metric = ruled(dataset, name);
  if (cell?.value == null) return null;
  if (metric.kind === "reviewed") return null; // the page holds no ratings
  if (metric.kind === "mean") return { ...whose(dataset, result), show: "scored" };
  if (metric.kind === "difference") {
    const [[first, ours], [second, theirs]] = dataset.sides[metric.name];
    return { dataset: first, model: keyOf(result), metric: ours, show: "paired", versus: keyOf(result), vdataset: second, vmetric: theirs };
  }
  if (isSuccessRate(metric)) return { ...whose(dataset, result), metric: name, show: "counted" };
  return cell.value ? { ...whose(dataset, result), metric: name, show: "nonzero" } : null;
}

// A result's score on a metric, under the rules in force.
const linkedScore = (dataset, result, name) => score(result?.cells[ruled(dataset, name).name], result && opened(dataset, result, name), ruled(dataset, name));
