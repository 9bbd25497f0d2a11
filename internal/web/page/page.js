import {chart} from './chart.js';
import {cells, count, html, moment, none, number, pill, show, span, table} from './dom.js';

const refreshEvery = 2000, detailEvery = 15000, rateOver = 5;

const tones = {
  running: 'good', published: 'good', replayed: 'good', behind: 'warn', reading: 'warn', delivering: 'warn', abandoned: 'warn',
  paused: 'bad', failed: 'bad', stuck: 'bad', refused: 'bad',
};
const toned = text => pill(text, tones[text] ?? 'plain');

const samples = []; // the latest statuses, oldest first
let chosen, detail = {};

async function ask(path, query = {}) {
  const response = await fetch(`api/${path}?${new URLSearchParams(query)}`);
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

// rate is how fast one of a stream's offsets has moved of late.
function rate(stream, offset) {
  const before = samples[0].streams.find(other => other.stream === stream.stream);
  const seconds = (Date.parse(samples.at(-1).time) - Date.parse(samples[0].time)) / 1000;
  return before && seconds > 0 ? Math.max(0, stream[offset] - before[offset]) / seconds : 0;
}

const pipe = perSecond => html('div', {class: perSecond > 0 ? 'pipe moving' : 'pipe'}, `${number(Math.ceil(perSecond))}/s`);

const station = (title, note, tone = '') => html('div', {class: `station ${tone}`}, html('b', {title}, title), html('small', {}, note));

function showFlow(status) {
  const age = time => { // news is dated to within a minute
    const seconds = (Date.parse(status.time) - Date.parse(time)) / 1000;
    return seconds < 120 ? 'just now' : `${span(seconds)} ago`;
  };
  show('flow', status.streams.map(stream => html('div', {class: stream.stream === chosen ? 'stream selected' : 'stream', click: () => choose(stream.stream)},
    html('div', {class: 'who'}, html('button', {class: 'link', 'aria-pressed': stream.stream === chosen}, stream.stream),
      html('div', {}, toned(stream.state), stream.incidents > 0 && pill(count(stream.incidents, 'incident'), stream.healthy ? 'plain' : 'bad'))),
    status.source && [station('source', stream.watermark ? `up to ${stream.watermark}` : 'no watermark'), pipe(rate(stream, 'end'))],
    station(stream.topic ?? 'no topic yet', stream.last_news ? `news ${age(stream.last_news)}` : 'topic'),
    status.destination && [pipe(rate(stream, 'delivered')), station(stream.table ?? 'no table yet',
      stream.lag ? `${count(stream.lag, 'record')}, ${span(stream.lag_seconds)} behind` : 'up to date', stream.state === 'behind' ? 'late' : '')])));
}

function showVerdict(status) {
  const ill = status.streams.filter(stream => !stream.healthy).length, idle = status.streams.every(stream => stream.state === 'stopped');
  if (ill) show('verdict', pill(`${count(ill, 'stream')} ${ill === 1 ? 'needs' : 'need'} a look`, 'bad'));
  else show('verdict', idle ? pill('not running', 'plain') : pill('healthy', 'good'));
}

const unbroken = word => [word.startsWith(' ') && ' ', html('span', {}, word.trim())];

// withCommands sets apart what is in backquotes.
const withCommands = text => text.split('`').map((part, i) => i % 2 ? html('code', {}, part.split(/(?= )/).map(unbroken)) : part);

function incidentCard(incident) {
  const tone = incident.resolved || incident.acknowledged ? 'plain' : incident.critical ? 'bad' : 'warn';
  return html('article', {class: `incident ${tone}`},
    html('h3', {}, pill(incident.code, tone), html('span', {}, incident.stream || `the ${incident.phase}`),
      html('small', {}, incident.resolved ? ['resolved ', moment(incident.resolved)] : incident.met && ['since ', moment(incident.opened)])),
    html('p', {}, incident.cause),
    !incident.resolved && html('p', {class: 'next'}, withCommands(incident.next ?? '')),
    incident.acknowledged && html('p', {class: 'next'}, 'Acknowledged ', moment(incident.acknowledged.time), incident.acknowledged.note && `: ${incident.acknowledged.note}`));
}

function showIncidents(status) {
  const resolved = status.resolved.toSorted((a, b) => Date.parse(b.resolved) - Date.parse(a.resolved)).slice(0, 3);
  show('incidents', status.incidents.length ? status.incidents.map(incidentCard) : none('None is open.'),
    status.pending.map(request => none(`Pending: ${request.kind} ${request.id} of ${request.streams.join(', ')}`)),
    status.unchecked && none(status.unchecked), resolved.map(incidentCard));
}

function figures(run) {
  const {counts, repairs} = run;
  const all = run.phase === 'destination'
    ? {restored: repairs?.missing, corrected: repairs?.different, 'left alone': repairs?.matched}
    : {new: counts.published, unchanged: counts.unchanged, older: counts.older, rejected: counts.rejected, 'copy skipped': counts.repeats};
  return Object.entries(all).filter(([, n]) => n).map(([what, n]) => `${number(n)} ${what}`).join(', ') || '–';
}

const covers = run => run.range ?? run.units?.join(', ') ?? '–';

const runLink = id => html('button', {class: 'link mono', title: 'Show its lineage', click: () => showLineage(id)}, id);

function showLineage(run) {
  return into('lineage', 'lineage', {run}, runs => [html('h3', {}, `Lineage of ${run}`), html('ol', {class: 'chain'}, runs.toReversed().map(one =>
    html('li', {}, html('div', {}, runLink(one.id), ` ${one.kind}, attempt ${one.attempt} `, toned(one.outcome), html('small', {}, moment(one.started))),
      html('p', {}, `${covers(one)}: ${figures(one)}`), [one.error, ...one.notes ?? []].map(note => note && html('p', {class: 'next'}, note)))))]);
}

function showTrace(event) {
  event.preventDefault();
  into('trace', 'trace', {stream: chosen, key: document.getElementById('key').value}, versions => versions.length
    ? html('ol', {class: 'chain'}, versions.toReversed().map(version => html('li', {},
      html('div', {}, pill(version.op, 'plain'), version.live && pill('live', 'good'), ' run ', runLink(version.run),
        version.file && ` ${version.file}:${version.line ?? 0}`, html('small', {}, moment(version.time))),
      html('pre', {}, version.error ?? version.text))))
    : none('The topic does not have that key.'));
}

const questions = {}; // the latest for each element

// into shows the answer to a question, unless another has been asked since.
async function into(id, path, query, render) {
  questions[id] = query;
  show(id, none('Reading…'));
  const content = await ask(path, query).then(answer => render(answer ?? [])).catch(error => none(error.message));
  if (questions[id] === query) show(id, content);
}

function showDetail() {
  const {days, runs, rejects} = detail, open = samples.at(-1).streams.find(stream => stream.stream === chosen)?.rejects ?? 0;
  document.querySelectorAll('.chosen').forEach(label => label.textContent = chosen ?? '');
  show('chart', days ? chart(days, document.getElementById('chart').clientWidth) : none('No days yet. A stream has them if it names a date column.'));
  show('runs', runs?.length
    ? table(['Run', 'Started (UTC)', 'Covers', 'Outcome', 'Rows'], runs.toReversed().map(run => html('tr', {},
      cells(runLink(run.id), moment(run.started), [run.kind !== 'read' && `${run.kind} `, covers(run)], toned(run.outcome), figures(run)))))
    : none('None yet.'));
  show('rejects', (rejects ?? []).map(reject => html('article', {class: 'reject'}, html('p', {}, reject.reason), reject.raw && html('pre', {}, reject.raw))),
    open === 0 && none('None.'), open > (rejects?.length ?? 0) && none(`${number(open)} are open; pawl rejects lists them all.`));
}

function choose(stream) {
  location.hash = stream;
}

// refreshDetail asks only when the stream has moved, or now and then, since the clock can mark a day too.
async function refreshDetail(status) {
  const name = chosen, stream = status.streams.find(one => one.stream === name);
  const mark = JSON.stringify([name, stream?.last_run, stream?.rejects, stream?.incidents, Math.floor(Date.now() / detailEvery)]);
  const fresh = mark === detail.mark || !stream ? detail : {...await ask('stream', {name}), mark};
  if (name === chosen) {
    detail = fresh;
    showDetail();
  }
}

async function refresh() {
  const trouble = document.getElementById('trouble');
  try {
    const status = await ask('status'), before = chosen;
    if (samples.push(status) > rateOver) samples.shift();
    const {streams} = status, named = name => streams.find(stream => stream.stream === name);
    chosen = (named(location.hash.slice(1)) ?? named(chosen) ?? streams.find(stream => !stream.healthy) ?? streams[0])?.stream;
    if (chosen !== before) ['lineage', 'trace'].forEach(id => show(id));
    document.title = `${status.pipeline} · Pawl`;
    show('pipeline', status.pipeline);
    show('updated', moment(status.time), ' UTC');
    showVerdict(status);
    showFlow(status);
    showIncidents(status);
    await refreshDetail(status);
    trouble.hidden = true;
  } catch (error) {
    trouble.hidden = false;
    show('trouble', `What is shown may be out of date: ${error.message}`);
    show('verdict', pill('unknown', 'warn'));
  }
}

async function follow() {
  if (!document.hidden) await refresh();
  setTimeout(follow, refreshEvery);
}

document.getElementById('ask').addEventListener('submit', showTrace);
addEventListener('hashchange', refresh);
addEventListener('resize', () => samples.length && showDetail());
refresh().then(() => setTimeout(follow, refreshEvery));
