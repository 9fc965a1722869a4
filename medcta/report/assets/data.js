// Finding things in the run, and unpacking its tasks, episodes and transcripts when they are needed.

const KEPT_PACKS = 8;

const rules = () => (state.get("rules")?.endsWith("corrected") ? "corrected" : "published");
const isAdded = (result) => result.role === "floor" || result.role === "ceiling";
const modelResults = (dataset) => dataset.results.filter((result) => !isAdded(result));
const keyOf = (result) => (isAdded(result) ? `baseline/${result.model}` : result.model);
const datasetNamed = (name) => run.datasets.find((dataset) => dataset.name === name);
const resultOf = (dataset, key) => dataset?.results.find((result) => keyOf(result) === key);
const metricNamed = (dataset, name) => dataset?.metrics.find((metric) => metric.name === name);
const isSuccessRate = ({ kind, better }) => kind === "share" && better === "higher";
const isRanked = (dataset, name) => dataset.ranked.includes(name);
const correctionOf = (dataset, name) => dataset?.metrics.find(({ corrects }) => corrects === name);
const hasCorrections = (dataset) => dataset.metrics.some(({ corrects }) => corrects);
const whose = (dataset, result) => ({ dataset: dataset.name, model: keyOf(result) });

// The address holds a metric's plain name, and the rules in force decide which of its two forms is shown.
const plainMetrics = (dataset) => dataset.metrics.filter(({ name, corrects }) => !metricNamed(dataset, corrects) || dataset.headline.includes(name));
const ruled = (dataset, name) => (rules() === "corrected" && correctionOf(dataset, name)) || metricNamed(dataset, name);
const inForce = (dataset) => unique(plainMetrics(dataset).map(({ name }) => ruled(dataset, name)));
const labelsOf = (holder) => holder.labels[rules()];

function chooseMetric(dataset, offered, how) {
  const measured = ({ name }) => dataset.results.some((result) => result.cells[name]?.value != null);
  const rank = (metric) => !measured(metric) * 2 + (metric.name !== dataset.primary);
  const metrics = plainMetrics(dataset).filter(offered).sort((a, b) => rank(a) - rank(b));
  return choice("metric", "Metric", metrics.map(({ name }) => [name, ruled(dataset, name).name]), how);
}

const inflate = (bytes) => new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();

function fromBase64(text) {
  const binary = atob(text);
  return new Uint8Array(binary.length).map((_, index) => binary.charCodeAt(index));
}

// The reverse of _as_script in packs.py: a character is two bytes, and the byte 1 escapes the next.
function fromScript(text) {
  const bytes = new Uint8Array(2 * text.length);
  let [length, escaped] = [0, false];
  for (let index = 0; index < bytes.length; index++) {
    const byte = (text.charCodeAt(index >> 1) >> (8 * (index & 1))) & 0xff;
    if (byte !== 1) bytes[length++] = escaped ? byte ^ 0x20 : byte;
    escaped = byte === 1;
  }
  return bytes.subarray(0, length);
}

// A result's episodes and a dataset's tasks, without their texts. Each knows its row in the packs.
const unpack = (result) =>
  (result.unpacked ??= inflate(fromBase64(result.packed)).then(({ outcomes, episodes }) => episodes.map(([task, repeat, outcome], index) => ({ ...outcomes[outcome], task, repeat, index }))));

const ungrouped = (dataset) => (dataset.ungrouped ??= Object.fromEntries(dataset.slices.map((name) => [name, [run.no_value]])));
const tasksOf = (dataset) =>
  (dataset.byId ??= inflate(fromBase64(dataset.packed)).then((rows) => new Map(rows.map(([id, slices, preview, cluster], index) => [id, { id, slices: { ...ungrouped(dataset), ...slices }, preview, cluster, index }]))));

const loadScript = (name) =>
  new Promise((resolve, reject) => {
    const src = `${run.folder}/${name}.js`;
    const script = h("script", { src });
    script.onload = () => (script.remove(), resolve(fromScript(script.packed)));
    script.onerror = () => reject(new Error(`${src} is missing. This large report needs its folder ${run.folder} beside it.`));
    document.head.append(script);
  });

const openPacks = new Map();

function openPack(name) {
  if (!openPacks.has(name)) {
    if (openPacks.size >= KEPT_PACKS) openPacks.delete(openPacks.keys().next().value);
    openPacks.set(name, name in run.packs ? inflate(fromBase64(run.packs[name])) : loadScript(name).then(inflate));
  }
  return openPacks.get(name);
}

// The row of a task or an episode. In a pack each long text is stored once, and {$: indices} stands for it.
async function rowOf(holder, { index }) {
  const [start, name] = holder.packs.findLast(([first]) => first <= index);
  const { rows, texts } = await openPack(name);
  const restore = (value) => {
    if (Array.isArray(value)) return value.map(restore);
    if (value?.constructor !== Object) return value;
    if (Array.isArray(value.$)) return value.$.map((part) => texts[part]).join("");
    return Object.fromEntries(Object.entries(value).map(([key, inner]) => [key, restore(inner)]));
  };
  return restore(rows[index - start]);
}

// Rows hold what the run stored, which may leave out a field that is empty.
const asEntry = ({ ok, cause, published, ...texts }) => ({ note: "", ...texts, corrected: [ok, cause], published: published ? [published.ok, published.cause] : [ok, cause] });

async function taskTexts(dataset, task) {
  const { reference = [], ...view } = await rowOf(dataset, task);
  return { question: "", images: [], ...view, reference: reference.map(asEntry) };
}

async function episodeTexts(result, episode) {
  const [{ view, scores }, conversations] = await rowOf(result, episode);
  const reasons = Object.entries(scores).map(([name, { reason = "", details = [] }]) => [name, { text: reason, details: details.map(asEntry) }]);
  const [entries, orders, expected] = ["entries", "orders", "reference"].map((part) => (view?.[part] ?? []).map(asEntry));
  return { conversations, entries, orders, expected, reasons: Object.fromEntries(reasons.filter(([, { text, details }]) => text || details.length)) };
}
