// report/stats.py, for the slices and the pairs of models that a reader picks. A test holds the two equal.
// A part is one task's [value, total], summed over its repeats.

const Z = 1.959963984540054;
const ALPHA = 0.05;
const COIN = 0.25;
const HALVINGS = 40;
const ROUNDING = 1e-9;
const ABSENT = [0, 0];

const sums = (parts) => [0, 1].map((side) => sum(parts.map((part) => part[side])));
const ratio = (parts) => sums(parts).reduce((value, total) => value / total);
const effectiveTasks = (parts) => sums(parts)[1] ** 2 / sum(parts.map(([, total]) => total ** 2));
const ends = (parts) => parts.filter(([, total]) => total).reduce(([low, high], [value, total]) => [Math.min(low, value / total), Math.max(high, value / total)], [0, 1]);
const estimate = (value, low, high) => ({ text: fixed(100 * value), value: 100 * value, low: 100 * Math.min(low, value), high: 100 * Math.max(high, value) });

const lacksVerdict = (episode, metric) => episode.judged.includes(metric) && episode.scores[metric] === null;

// As `weighted` in store/results.py: the judged episodes of `among` stand for all of them that needed a judge.
function weightOf(among, metric) {
  const needed = among.filter(({ judged }) => judged.includes(metric));
  const weight = needed.length ? needed.length / needed.filter((episode) => !lacksVerdict(episode, metric)).length : 1;
  return ({ judged }) => (weight === Infinity ? 0 : judged.includes(metric) ? weight : 1);
}

function byTask(episodes, metric, among = episodes) {
  const [parts, weight] = [new Map(), weightOf(among, metric)];
  for (const episode of episodes.filter((episode) => episode.scores[metric] && weight(episode)))
    parts.set(episode.task, sums([parts.get(episode.task) ?? ABSENT, episode.scores[metric].map((side) => side * weight(episode))]));
  return parts;
}

// As `by_cluster` in cells.py. `parts` holds [id, part] pairs, and `tasks` is what tasksOf gave.
function byCluster(parts, tasks) {
  const summed = new Map();
  for (const [id, part] of parts) {
    const key = tasks.get(id).cluster || tasks.get(id);
    summed.set(key, summed.has(key) ? sums([summed.get(key), part]) : part);
  }
  return [...summed.values()];
}

function leftOut(parts) {
  const [values, totals] = sums(parts);
  return parts.map(([value, total]) => (total < totals ? (values - value) / (totals - total) : values / totals));
}

function variance(scores) {
  const mean = sum(scores) / scores.length;
  return sum(scores.map((value) => (value - mean) ** 2)) * ((scores.length - 1) / scores.length) ** 2;
}

function share(parts) {
  const [value, [bottom, top], tasks] = [ratio(parts), ends(parts), effectiveTasks(parts)];
  const rate = Math.min(Math.max((value - bottom) / (top - bottom), 0), 1);
  const found = (tasks ** 2 * variance(leftOut(parts))) / (top - bottom) ** 2;
  const flips = (tasks * (tasks * rate * (1 - rate) + COIN)) / (found + COIN);
  const centre = (rate * flips + Z ** 2 / 2) / (flips + Z ** 2);
  const half = (Z * Math.sqrt(flips * rate * (1 - rate) + Z ** 2 / 4)) / (flips + Z ** 2);
  const [low, high] = [centre - half, centre + half].map((end) => bottom + (top - bottom) * end);
  return estimate(value, Math.max(low, bottom), Math.min(high, top));
}

function difference(first, second) {
  const [value, others] = [ratio(first) - ratio(second), leftOut(second)];
  const tasks = Math.min(effectiveTasks(first), effectiveTasks(second));
  const gaps = first.flatMap((part, index) => (part[1] && second[index][1] ? [Math.abs(ratio([part]) - ratio([second[index]]))] : []));
  const disagreements = gaps.filter((gap) => gap > ROUNDING).length;
  const [found, imagined] = [variance(leftOut(first).map((ours, index) => ours - others[index])), 2 / (1 + disagreements) / tasks ** 2];
  const p = erfc(Math.abs(value) / Math.sqrt(2 * (found + imagined + value ** 2 / tasks)));
  const [bottom, top] = ends([...first, ...second]);
  const span = top - bottom;
  const apart = sum(gaps) / gaps.length;
  const [gap, split] = [value / span, Math.min(Math.max(apart, Math.abs(value)) / span + (imagined * tasks) / span ** 2, 1)];
  const ofOne = (tasks * (found + imagined)) / span ** 2;
  const coarse = Math.min((tasks * ofOne + COIN) / (tasks * Math.max(split - gap ** 2, 0) + COIN), 1);
  const limit = (outside) => {
    for (let [inside, step] = [gap, 0]; step < HALVINGS; step++) {
      const tested = (inside + outside) / 2;
      const change = splitVariance(gap, split, tested) - (split - gap ** 2);
      const spread = ofOne + coarse * change + (1 - coarse) * (gap - tested) ** 2;
      if (tasks * (gap - tested) ** 2 > Z ** 2 * spread) outside = tested;
      else inside = tested;
    }
    return span * outside;
  };
  return { ...estimate(value, limit(-1), limit(1)), p };
}

function splitVariance(gap, split, tested) {
  const slope = (2 - gap) * tested - split;
  const root = Math.sqrt(Math.max(slope ** 2 + 4 * (split - gap) * tested * (1 - tested), 0));
  return (root - slope) / 2 + tested * (1 - tested);
}

// By the power series of erf, whose terms are all positive. Beyond 5 the result is under 2e-12.
function erfc(x) {
  if (x > 5) return 0;
  let [term, total] = [x, 0];
  for (let n = 1; term > 1e-17 * total; n++) [total, term] = [total + term, (term * 2 * x * x) / (2 * n + 1)];
  return Math.max(0, 1 - (2 / Math.sqrt(Math.PI)) * Math.exp(-x * x) * total);
}

function holm(values) {
  const adjusted = [];
  let highest = 0;
  for (const [rank, index] of [...values.keys()].sort((a, b) => values[a] - values[b]).entries())
    adjusted[index] = highest = Math.max(highest, Math.min(1, (values.length - rank) * values[index]));
  return adjusted;
}
