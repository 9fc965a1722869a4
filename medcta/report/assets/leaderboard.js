// The leaderboard, and what the perturbations cost.

const paperCell = (value) => (value == null ? null : { value, text: fixed(value) });
const direction = ({ better }) => (better === "lower" ? -1 : 1);

async function leaderboardView() {
  const datasets = run.datasets.filter((dataset) => !dataset.clean);
  const columnsOf = (dataset, names) => names.map((name) => ({ dataset, name, metric: ruled(dataset, name), key: `${dataset.name}/${name}` }));
  // Neighbouring datasets share a table while it stays within the page.
  const tables = [];
  for (const columns of datasets.flatMap((dataset) => inGroups(columnsOf(dataset, dataset.headline)))) {
    if (tables.length && tables.at(-1).length + columns.length <= MAX_COLUMNS) tables.at(-1).push(...columns);
    else tables.push(columns);
  }
  const overview = tables.length > 1 ? inGroups(datasets.flatMap((dataset) => columnsOf(dataset, [dataset.primary]))) : [];
  return [
    await findingsCard(datasets),
    bullets("warnings", run.warnings),
    await harmCard(run.datasets),
    acceptanceCard(),
    run.averages.map(averageCard),
    overview.length > 0 && card("The primary metric of each dataset", plotLegend(), overview.map((columns) => board(columns, true))),
    card(
      "Leaderboard",
      plotLegend(),
      h("div.controls.sorter", choice("sort", "Sort by", [["", "the run's order"], ...tables.flat().map(({ key, dataset, metric }) => [key, `${metric.name} (${dataset.name})`])])[0]),
      tables.map((columns) => [board(columns), definitions(columns.map(({ metric }) => [metric.name, metric.description]))]),
      datasets.map((dataset) => reviewNotes(dataset, dataset.headline)),
      note("Coverage is how many episodes have a score. An outage lowers it, and a model's own failure does not."),
      rulesNote(datasets),
      isPriced(datasets) && note("Cost covers the model's own replies on the datasets of that table. Judges, helper models and perturbed datasets are under Usage."),
      h("p.note.hint", "Click a score to read its episodes", h("span.wide", ", and a column's name to sort"), "."),
    ),
    perturbationsCard(),
    run.usage.map(({ title, header, rows, notes }) => card(title, table("compact", [header], rows), notes.map((text) => note(text)))),
    settingsCard(),
  ];
}

function averageCard({ covers, note: text, cells, ...ends }) {
  const results = run.datasets.flatMap(modelResults);
  const rows = Object.entries(cells).map(([model, cell]) => [named(results.find((result) => result.model === model)), score(cell, null, { kind: "mean" }), interval(cell), cell.tasks || "", plot(cell, ends)]);
  return card(`Average of ${covers}`, note(text), table("intervals", [["Model", "Average", "95% interval", "Tasks", axis({ from: 0, to: 100 })]], rows));
}

const isPriced = (datasets) => datasets.some((dataset) => dataset.results.some((result) => result.cost != null));

// Each model that is above 0 on a measure of harm, with its episodes by kind of harm.
async function harmCard(datasets) {
  const [rows, terms] = [[], []];
  for (const dataset of datasets)
    for (const { name, description } of dataset.metrics.filter(({ harm, kind }) => harm && kind !== "reviewed"))
      for (const result of modelResults(dataset).filter(({ cells }) => cells[name]?.value > 0)) {
        const kinds = tally((await unpack(result)).filter((episode) => episode.scores[name]?.[0] > 0).map((episode) => failureOf(dataset, episode)));
        const links = [...kinds].filter(([kind]) => kind && isHarm(kind)).map(([kind, count]) => h("div", `${kind.replace("harm: ", "")} `, counter(count, { ...whose(dataset, result), metric: name, show: `failure:${kind}` })));
        terms.push([name, description], ...[...kinds.keys()].filter(Boolean).map((kind) => [kind.replace("harm: ", ""), meaningOf(dataset, kind)]));
        rows.push([named(result), breakable(dataset.name), h("span", `${name} `, linkedScore(dataset, result, name)), links]);
      }
  return rows.length > 0 && h("section.card.harm", h("h2", "Harm"), table("harms", [["Model", "Dataset", "Measure", "Episodes"]], rows), definitions(terms));
}

function board(columns, brief = false) {
  const datasets = unique(columns.map((column) => column.dataset));
  const sortedBy = columns.find((column) => column.key === state.get("sort"));
  const sorted = (items, cellOf) => {
    const rank = (item) => direction(sortedBy.metric) * (cellOf(item, sortedBy)?.value ?? -1e9 * direction(sortedBy.metric));
    return sortedBy ? [...items].sort((a, b) => rank(b) - rank(a)) : items;
  };
  const cellOf = (key, { dataset, metric }) => resultOf(dataset, key)?.cells[metric.name];
  const paperOf = (name, { dataset, metric }) => paperCell(dataset.published[name]?.[metric.name]);
  const drawn = (cell, { dataset, metric }) => ["share", "mean", "reviewed"].includes(metric.kind) && plot(cell, bounds(dataset, metric.name));
  const priced = !brief && isPriced(datasets);
  const more = ["Coverage", ...(priced ? ["Cost"] : [])];

  const row = (key) => {
    const results = datasets.map((dataset) => resultOf(dataset, key)).filter(Boolean);
    const scores = columns.map((column) => {
      const cell = cellOf(key, column);
      return [linkedScore(column.dataset, resultOf(column.dataset, key), column.name), h("small", interval(cell)), drawn(cell, column)];
    });
    const [scored, total] = sums(results.map((result) => result.coverage[rules()]));
    const costs = results.map((result) => result.cost).filter((cost) => cost != null);
    const cost = costs.length > 0 && [fixed(sum(costs), 4), h("small", results.some((result) => result.estimated) ? "US dollars, at list price" : "in your price's currency")];
    return [named(results[0]), ...scores, h(`span.${scored < total ? "short" : ""}`, `${scored}/${total}`), ...(priced ? [cost] : [])];
  };
  const paperRow = (name) =>
    h("tr.paper", h("td", name), columns.map((c) => h("td", score(paperOf(name, c), null, c.metric), drawn(paperOf(name, c), c))), more.map(() => h("td")));
  const models = run.models.filter((key) => datasets.some((dataset) => resultOf(dataset, key)));
  const baselines = brief ? [] : unique(datasets.flatMap((dataset) => dataset.results.filter(isAdded).map(keyOf)));
  const papers = unique(datasets.flatMap((dataset) => Object.keys(dataset.published))).filter((name) => !brief && columns.some((c) => paperOf(name, c)));
  const rows = [
    ...sorted(models, cellOf).map(row),
    ...(baselines.length ? [divider("Scripted baselines")] : []),
    ...sorted(baselines, cellOf).map(row),
    ...(papers.length ? [divider("From the paper, for context: its prompts, tools and judge may differ from this run's")] : []),
    ...sorted(papers, paperOf).map(paperRow),
  ];
  const title = (column) => {
    const sort = () => change({ sort: column === sortedBy ? "" : column.key });
    const button = h("button", { onclick: sort, title: column.metric.description }, breakable(column.name), column === sortedBy && " ▾");
    return [button, column.metric.name !== column.name && h("small", "corrected"), column.metric.better === "lower" && h("small", "lower is better")];
  };
  const group = (dataset) =>
    h("th.group", { colSpan: columns.filter((column) => column.dataset === dataset).length }, breakable(dataset.name), h("span.size", ` ${plural(dataset.size, "task")}`));
  const header = [["", ...datasets.map(group), h("th", { colSpan: more.length })], ["Model", ...columns.map(title), ...more]];
  return table("leaderboard", header, rows, ["", ...columns.map((c) => `${c.dataset.name}\n${c.metric.name}`), ...more]);
}

// A name that may wrap after its underscores.
const breakable = (name) => name.split(/(?<=[_+])/).map((part) => [part, h("wbr")]);

function perturbationsCard() {
  const twins = run.datasets.filter((dataset) => dataset.clean);
  if (!twins.length) return null;
  const drop = (twin, result, name) => {
    const cell = result?.drops[ruled(twin, name).name];
    const sides = { dataset: twin.clean, model: result?.model, metric: name, show: "paired", versus: result?.model, vdataset: twin.name };
    return [score(cell, sides), h("small", interval(cell)), plot(cell, { from: -100 })];
  };
  const rate = (twin, result, name) => [linkedScore(twin, result, name), h("small", interval(result?.cells[ruled(twin, name).name]))];
  const rows = (models) =>
    twins.flatMap((twin) => {
      const line = (title, shown, name) => [title, ...models.map((model) => shown(twin, resultOf(twin, model), name))];
      const shared = twin.headline.filter((name) => !twin.own.includes(name) && isRanked(twin, name));
      const own = plainMetrics(twin).filter(({ name }) => twin.own.includes(name));
      return [
        divider([twin.name, labelsOf(twin).map((label) => h("span.tag", label))]),
        ...shared.map((name) => line(`${ruled(twin, name).name} drop`, drop, name)),
        ...own.map(({ name, description }) => line([ruled(twin, name).name, h("small", description)], rate, name)),
      ];
    });
  const everyResult = twins.flatMap(modelResults);
  const models = unique(everyResult.map((result) => result.model));
  const title = (model) => named(everyResult.find((result) => result.model === model));
  return card(
    "Perturbations",
    note("A perturbation makes the tasks harder on purpose. A drop is the clean score minus the perturbed one, in points, paired by task, with its 95% interval. These measures are medcta's, not a paper's."),
    inGroups(models).map((group) => table("drops", [["Metric", ...group.map(title)]], rows(group))),
  );
}
