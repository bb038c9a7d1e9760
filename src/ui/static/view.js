// This module renders API responses. It inserts strings only as text nodes, never as HTML.

import {createThroughputChart} from './chart.js';
import {formatCount, formatDuration, formatSize, formatTimestamp} from './format.js';

export const getElement = (id) => document.getElementById(id);

function createElement(name, className, ...children) {
  const element = document.createElement(name);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

// Sets the children of the element `id`. Unchanged nodes are retained, which preserves the focus
// and the text selection.
function updateChildren(id, ...children) {
  const parent = getElement(id);
  const newChildren = [...createElement('div', '', ...children).childNodes];
  newChildren.forEach((child, i) => {
    const oldChild = parent.childNodes[i];
    if (!oldChild)
      parent.append(child);
    else if (!oldChild.isEqualNode(child))
      oldChild.replaceWith(child);
  });
  while (parent.childNodes.length > newChildren.length) parent.lastChild.remove();
}

export function showMessage(id, text) {
  updateChildren(id, text);
  getElement(id).hidden = !text;
}

function createBarSegment(className, fraction) {
  const element = createElement('div', className);
  element.style.width = `${100 * fraction}%`;
  return element;
}

const getFraction = (job, size) => job.amount > 0 ? size / job.amount : 0;
const getDoneFraction = (job) => job.state === 'done' ? 1 : getFraction(job, job.amount_done);
const createStateBadge = (job) => createElement('span', `state ${job.state}`, job.state);
const createProgressBar = (job) => createElement(
    'div', 'bar', createBarSegment('now', getDoneFraction(job)),
    createBarSegment('in-flight', getFraction(job, job.amount_in_flight)));

function createTable(headers, rows, caption = '') {
  if (rows.length === 0) return [];
  const createRow = (name, cells) =>
      createElement('tr', '', ...cells.map((cell) => createElement(name, '', cell)));
  return [createElement(
      'table', '', ...(caption ? [createElement('caption', '', caption)] : []),
      ...(headers.length ? [createRow('th', headers)] : []),
      ...rows.map((cells) => createRow('td', cells)))];
}

function createShardTables(job) {
  const phases = ['before', 'now', 'planned'];
  const headers =
      phases.map((phase) => createElement('span', '', createElement('i', phase), phase));
  return [...Map.groupBy(job.shards, (shard) => shard.table)].flatMap(([name, shards]) => {
    const maxSize = Math.max(1, ...shards.flatMap((shard) => phases.map((phase) => shard[phase])));
    return createTable(
        ['shard', ...headers.map((header) => header.cloneNode(true)), ''],
        shards.map(
            (shard) =>
                [shard.shard,
                 ...phases.map((phase) => formatSize(shard[phase], job.measure)),
                 createElement(
                     'span', '',
                     ...phases.map((phase) => createBarSegment(phase, shard[phase] / maxSize))),
    ]),
        name);
  });
}

function createJobDetails(job) {
  const formatJobSize = (value) => formatSize(value, job.measure);
  const percent = Math.floor(100 * getDoneFraction(job));
  return [
    ['Done', `${percent}%, ${formatJobSize(job.amount_done)} of ${formatJobSize(job.amount)}`],
    job.amount_in_flight > 0 && ['In flight', formatJobSize(job.amount_in_flight)],
    job.state === 'running' && ['Speed', `${formatJobSize(job.speed)}/s`],
    job.state === 'running' &&
        ['Time left', job.seconds_left === null ? 'unknown' : formatDuration(job.seconds_left)],
    ['Units', `${formatCount(job.units_done)} of ${formatCount(job.units)}`],
    job.processes > 1 && ['Processes', formatCount(job.processes)],
    ['Started', formatTimestamp(Date.parse(`${job.started.replace(' ', 'T')}Z`))],
  ].filter(Boolean)
      .map(
          ([name, value]) => createElement(
              'div', '', createElement('dt', '', name), createElement('dd', '', value)));
}

function renderControls(job, hasToken) {
  const hasEnded = job.state === 'done' || job.state === 'aborted';
  const isResumable = job.state === 'failed' || job.state === 'stopped';
  const form = getElement('controls');
  form.hidden = hasEnded;
  getElement('pause').hidden = job.state !== 'running';
  getElement('resume').hidden = job.state !== 'paused';
  for (const control of form.elements) control.disabled = !hasToken;
  form.elements.workers.placeholder = job.workers;
  form.elements.rate.placeholder = job.rate ? `${formatSize(job.rate, job.measure)}/s` : 'none';
  form.elements.window.placeholder = job.window;
  let hint = '';
  if (isResumable) {
    hint = 'No process is running this job. To resume it, run its command again, or ' +
        `"shunt jobs resume ${job.job}" with this journal.`;
  } else if (!hasEnded && !hasToken) {
    hint = 'To control this job, enter the token of "shunt ui" above.';
  }
  showMessage('hint', hint);
}

export function renderJobList({journal, jobs}, selectedJobId) {
  updateChildren('journal', journal);
  getElement('no-jobs').hidden = jobs.length > 0;
  updateChildren('jobs', ...jobs.map((job) => {
    const link = createElement(
        'a', '',
        createElement(
            'span', '', createElement('b', '', `${job.job}. ${job.kind}`), createStateBadge(job)),
        createElement('small', '', job.subject), createProgressBar(job));
    link.href = `#job=${job.job}`;
    if (job.job === selectedJobId) link.setAttribute('aria-current', 'true');
    return link;
  }));
}

export function renderJob(job, hasToken) {
  getElement('job').hidden = !job;
  if (!job) return;
  updateChildren('kind', `Job ${job.job}: ${job.kind}`);
  updateChildren('state', createStateBadge(job));
  updateChildren('subject', job.subject);
  showMessage('status', job.status);
  getElement('status').className = `banner ${job.state === 'failed' ? 'error' : 'warn'}`;
  updateChildren('progress', createProgressBar(job));
  updateChildren('details', ...createJobDetails(job));
  renderControls(job, hasToken);
  updateChildren('throughput', ...createThroughputChart(job, getElement('progress').clientWidth));
  updateChildren('shards', ...createShardTables(job));
  updateChildren(
      'units',
      ...createTable(
          ['unit', 'state', 'last step', 'failures', 'last error'],
          job.open_units.map(
              (unit) =>
                  [unit.unit, unit.state, unit.step, formatCount(unit.failures),
                   createElement('span', 'error', unit.error)])));
  updateChildren(
      'log',
      ...createTable(
          [], job.notes.toReversed().map((note) => [formatTimestamp(note.time), note.text])));
}
