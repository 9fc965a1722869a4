// One dataset's metrics in full.

function metricsView() {
  const [datasetControl, dataset] = chooseDataset();
  const [metricControl, name] = chooseMetric(dataset, () => true);
  const metric = ruled(dataset, name);
  const differences = dataset.differences[metric.name] ?? [];
  return [
    h("div.controls", datasetControl, metricControl),
    bullets("labels", labelsOf(dataset)),
    bullets("warnings", dataset.doubts),
    card(metric.name, note(metric.description), differences.map((text) => note(text)), intervalTable(dataset, name), reviewNotes(dataset, [name]), rulesNote([dataset])),
    repeatsCard(dataset, metric.name),
    juryCard(dataset, name),
    correctionsCard(dataset, name),
    card("Every metric", inGroups(dataset.results).map((results) => everyMetric(dataset, results, name))),
  ];
}

function intervalTable(dataset, name) {
  const metric = ruled(dataset, name);
  const counting = metric.kind === "count";
  // A count grows with the repeats, and baselines play once, so counts are ranked and drawn by episode.
  const drawn = (cell) => (counting && cell.value != null && cell.episodes ? { value: cell.value / cell.episodes } : cell);
  const papers = Object.entries(dataset.published).filter(([, scores]) => !counting && metric.name in scores);
  const rows = [
    ...dataset.results.filter((r) => r.cells[metric.name]).map((r) => [named(r), r.cells[metric.name], linkedScore(dataset, r, name)]),
    ...papers.map(([model, scores]) => [[h("span.name", model), h("span.tag", "paper")], paperCell(scores[metric.name])]),
  ];
  const rank = ([, cell]) => (cell.value == null ? -1e12 : direction(metric) * drawn(cell).value);
  rows.sort((a, b) => rank(b) - rank(a));
  const top = Math.max(counting ? 1 : 100, ...rows.map(([, cell]) => drawn(cell).high ?? drawn(cell).value ?? 0));
  const scale = { from: metric.kind === "difference" ? -100 : 0, to: Math.ceil(top), ...bounds(dataset, metric.name) };
  const middle = (cell) => (counting ? [cell.value != null && fixed(drawn(cell).value), cell.episodes || ""] : [interval(cell), cell.tasks || ""]);
  return [
    isRanked(dataset, metric.name) && plotLegend(),
    table(
      "intervals",
      [["Model", ...(counting ? ["Count", "Per episode", "Episodes"] : ["Score", "95% interval", "Tasks"]), axis(scale)]],
      rows.map(([who, cell, shown]) => [who, shown ?? score(cell, null, metric), ...middle(cell), plot(drawn(cell), scale)]),
    ),
  ];
}

function everyMetric(dataset, results, chosen) {
  const rows = plainMetrics(dataset).map(({ name }) => {
    const metric = ruled(dataset, name);
    const choose = () => (change({ metric: name }), scrollTo(0, 0));
    const under = (cell) => (metric.kind === "count" && cell?.value != null ? `over ${plural(cell.episodes, "episode")}` : interval(cell));
    return [
      [h(`button.link.${name === chosen ? "chosen" : ""}`, { onclick: choose }, metric.name), h("small", metric.description)],
      ...results.map((result) => [linkedScore(dataset, result, name), h("small", under(result.cells[metric.name]))]),
    ];
  });
  const covered = (result) => {
    const [scored, total] = result.coverage[rules()];
    return [counter(scored, { ...whose(dataset, result), show: "scored" }), h(`span.${scored < total ? "short" : ""}`, `/${total}`)];
  };
  return table("every", [["Metric", ...results.map(named)]], [...rows, ["coverage", ...results.map(covered)]]);
}

const counter = (count, choices) => (count ? link(choices, count) : h("span.absent", "0"));

function repeatsCard(dataset, name) {
  const results = modelResults(dataset).filter((result) => result.repeats[name]);
  if (!results.length) return null;
  const ks = results[0].repeats[name].passes.map((_, index) => `pass^${index + 1}`);
  const rows = results.map((result) => {
    const { runs, spread, passes } = result.repeats[name];
    return [named(result), runs.map((value) => fixed(value)).join(", "), fixed(spread), ...passes.map((value) => fixed(value))];
  });
  return card(
    `${name} over ${dataset.repeats} repeats`,
    note("pass^k is the share of tasks with full marks in all of k runs."),
    table("compact", [["Model", "Each run", "Standard deviation", ...ks]], rows),
  );
}

function juryCard(dataset, plain) {
  const { name } = ruled(dataset, plain);
  const results = dataset.results.filter((result) => result.jury[name]);
  if (!results.length) return null;
  const judges = unique(results.flatMap((result) => Object.keys(result.jury[name].means)));
  const rows = results.map((result) => {
    const { means, gap, split, episodes } = result.jury[name];
    const splits = [counter(split, { ...whose(dataset, result), metric: plain, show: "split" }), ` of ${episodes}`];
    return [named(result), ...judges.map((judge) => judge in means && fixed(means[judge])), fixed(gap), splits];
  });
  return card(
    `The jury's disagreement on ${name}`,
    note(`The gap is between the highest and the lowest vote. A jury is split from a gap of ${100 * run.split} points.`),
    table("compact", [["Model", ...judges, "Mean gap", "Split episodes"]], rows),
  );
}

function correctionsCard(dataset, name) {
  const causes = unique(dataset.results.flatMap((result) => Object.keys(result.causes[name] ?? {})));
  if (!causes.length) return null;
  const rows = dataset.results
    .filter(({ cells }) => cells[name]?.value != null)
    .map((result) => {
      const points = result.causes[name] ?? {};
      const opens = (rules, show) => ({ ...whose(dataset, result), metric: name, rules, show });
      const [before, after] = [name, correctionOf(dataset, name).name].map((metric) => result.cells[metric]);
      const part = (amount, background) => h("i", { style: { width: percent(amount / 100), background } });
      const gains = causes.map((cause, index) => points[cause] > 0 && part(points[cause], colour(index)));
      const kept = before.value + sum(Object.values(points).filter((amount) => amount < 0));
      // "other" is what the named causes leave unexplained, so no episode holds it.
      const amount = (cause) => (cause === "other" ? signed(points[cause]) : link(opens("corrected", `cause:${cause}`), signed(points[cause])));
      const amounts = causes.map((cause) => cause in points && amount(cause));
      const bar = h("div.stack", part(kept, "var(--rule)"), gains);
      return [named(result), score(before, opens("", "counted")), ...amounts, score(after, opens("corrected", "counted")), bar];
    });
  return card(
    `${name} from published to corrected, by cause`,
    note("The same replies under both sets of rules, with each known flaw of the published ones mended in turn. Scores are in percent, and changes in points."),
    table("bars", [["Model", "Published", ...causes.map((cause, index) => [swatch(index), cause]), "Corrected", ""]], rows),
  );
}
