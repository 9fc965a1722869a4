// The paired comparison of two models. It gives the figures of `medcta compare`.

async function compareView() {
  const datasets = run.datasets.filter((dataset) => !dataset.clean);
  const everyResult = datasets.flatMap((dataset) => dataset.results).sort((a, b) => isAdded(a) - isAdded(b));
  const results = unique(everyResult.map(keyOf)).map((key) => everyResult.find((result) => keyOf(result) === key));
  if (results.length < 2) return empty("This run has one model and no baseline. Add a model, or test it against another run with ", h("code", "medcta compare"), ".");
  const [firstControl, a] = chooseResult(results, {}, "model", "A");
  const [secondControl, b] = chooseResult(results.filter((result) => result !== a), {}, "versus", "B");
  const [scopeControl, scope] = choice("scope", "Metrics", [["", "the leaderboard's"], ["primary", "the primary ones"]]);

  const found = [];
  for (const dataset of datasets) {
    const [ours, theirs] = [a, b].map((result) => resultOf(dataset, keyOf(result)));
    if (!ours || !theirs) continue;
    const inCommon = (name) => [ours, theirs].every((result) => result.cells[ruled(dataset, name).name]?.value != null);
    // As `ScoreTable.metrics` in scores.py: a baseline that no judge scored still shares a score that needs none.
    const [usual, rates] = [scope ? [dataset.primary] : dataset.headline, plainMetrics(dataset).map(({ name }) => name).filter((name) => isRanked(dataset, name) && inCommon(name))];
    for (const name of [...usual, ...(usual.some((name) => rates.includes(name)) ? [] : rates.slice(0, 1))].filter(inCommon)) {
      const metric = ruled(dataset, name);
      const pair = pairUp(await unpack(ours), metric.name, await unpack(theirs), metric.name);
      if (metric.kind !== "share" || !pair.lead.size) continue;
      const tasks = await tasksOf(dataset);
      const sides = [pair.first, pair.second].map((parts) => byCluster(parts.map((part, index) => [pair.tasks[index], part]), tasks));
      found.push({ dataset, name, metric, ours, theirs, ...pair, gap: difference(...sides) });
    }
  }
  const controls = h("div.controls", firstControl, secondControl, scopeControl);
  if (!found.length) return [controls, empty("These two have no score in common.")];
  const adjusted = holm(found.map(({ gap }) => gap.p));
  const reach = 10 * Math.ceil(Math.max(...found.map(({ gap }) => Math.max(-gap.low, gap.high))) / 10);
  const scale = { from: -reach, to: reach };
  const rows = found.flatMap((comparison, index) => [
    ...(comparison.dataset === found[index - 1]?.dataset ? [] : [divider([comparison.dataset.name, cautions(comparison)])]),
    comparisonRow(comparison, adjusted[index], scale),
  ]);
  const header = ["Metric", "A", "B", "A − B", "95% interval", axis(scale), "A higher", "B higher", "Tied", "Holm's p", "Verdict"];
  return [
    bullets("labels", datasets.filter((dataset) => labelsOf(dataset).length).map((dataset) => `${dataset.name}: ${labelsOf(dataset).join("; ")}.`)),
    bullets("warnings", datasets.flatMap((dataset) => dataset.doubts)),
    controls,
    card(
      `A: ${plainName(a)}; B: ${plainName(b)}`,
      note(
        `A and B are in percent, and their difference is in points, paired by task. The three counts are of tasks. A p-value under ${ALPHA} means that chance alone would rarely give such a difference. P-values are corrected by Holm's method for the ${plural(found.length, "comparison")} `,
        "here, and not for other pairs that you look at. A difference that is not significant may still be real.",
      ),
      table("comparison", [header], rows),
      definitions(found.map(({ metric }) => [metric.name, metric.description])),
      rulesNote(datasets),
    ),
  ];
}

function comparisonRow({ dataset, name, metric, ours, theirs, first, second, lead, gap }, p, scale) {
  const opens = (show) => ({ ...whose(dataset, ours), metric: name, versus: keyOf(theirs), show });
  const tasks = (show) => counter([...lead.values()].filter(LEADS[show][1]).length, opens(show));
  const partial = [ours, theirs].some((result) => result.cells[metric.name].partial);
  const winner = gap.value * direction(metric) > 0 ? "A" : "B";
  const verdict = p >= ALPHA ? h("span.absent", "not significant") : h("b", `${winner} ${metric.better === "neither" ? "higher" : "better"}`);
  return [
    metric.name,
    ...[first, second].map((parts) => fixed(100 * ratio(parts))),
    score({ ...gap, partial, text: signed(gap.value) }, opens("paired")),
    interval(gap),
    plot(gap, scale),
    ...["ahead", "behind", "tied"].map(tasks),
    p < 0.001 ? "<0.001" : fixed(p, 3),
    [verdict, partial && h("small", "partly scored")],
  ];
}

// What else differs between two models, and could explain their gap. An added baseline records no conditions.
function cautions({ ours, theirs }) {
  const said = (result, name) => result.conditions[name]?.join(", ") || "none";
  const names = isAdded(ours) || isAdded(theirs) ? [] : Object.keys({ ...ours.conditions, ...theirs.conditions });
  const differing = names.filter((name) => said(ours, name) !== said(theirs, name));
  return differing.map((name) => h("span.tag.warn", `different ${name}: ${said(ours, name)} for A, ${said(theirs, name)} for B`));
}
