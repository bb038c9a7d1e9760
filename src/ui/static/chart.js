import {formatSize, formatTimestamp} from './format.js';

const HEIGHT = 130, TOP_MARGIN = 18, BOTTOM_MARGIN = 18, MAX_BARS = 60;

function createSvgElement(tagName, attributes, ...children) {
  const element = document.createElementNS('http://www.w3.org/2000/svg', tagName);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.append(...children);
  return element;
}

// Averages adjacent `intervals` into at most MAX_BARS bars, which smooths out bursts of progress.
function mergeIntervals(intervals) {
  const groupSize = Math.ceil(intervals.length / MAX_BARS);
  const bars = [];
  for (let i = 0; i < intervals.length; i += groupSize) {
    const group = intervals.slice(i, i + groupSize);
    const [from, to] = [group[0].from, group.at(-1).to];
    const weightedRateSum =
        group.reduce((sum, interval) => sum + interval.rate * (interval.to - interval.from), 0);
    bars.push({from, to, rate: weightedRateSum / (to - from)});
  }
  return bars;
}

export function createThroughputChart(job, width) {
  if (job.throughput.length === 0) return [];
  const bars = mergeIntervals(job.throughput);
  const [from, to] = [bars[0].from, bars.at(-1).to];
  const peakRate = Math.max(...bars.map((bar) => bar.rate));
  const showsRateLimit = job.rate > 0 && (peakRate === 0 || job.rate <= 2 * peakRate);
  const axisMaximum = Math.max(peakRate, showsRateLimit ? job.rate : 0, 1);
  const getX = (time) => width * (time - from) / (to - from);
  const getY = (rate) =>
      TOP_MARGIN + (HEIGHT - TOP_MARGIN - BOTTOM_MARGIN) * (1 - rate / axisMaximum);
  const formatRate = (rate) => `${formatSize(rate, job.measure)}/s`;
  const createHorizontalLine = (rate, attributes) =>
      createSvgElement('line', {x1: 0, x2: width, y1: getY(rate), y2: getY(rate), ...attributes});
  const rightAlignment = {x: width, 'text-anchor': 'end'};
  return [createSvgElement(
      'svg',
      {height: HEIGHT, role: 'img', 'aria-label': `Throughput, at most ${formatRate(peakRate)}`},
      createHorizontalLine(0), createHorizontalLine(axisMaximum),
      ...bars.map(
          (bar) => createSvgElement(
              'rect', {
                x: getX(bar.from),
                width: Math.max(1, getX(bar.to) - getX(bar.from) - 1),
                y: getY(bar.rate),
                height: getY(0) - getY(bar.rate)
              },
              createSvgElement(
                  'title', {}, `${formatTimestamp(bar.to)}  ${formatRate(bar.rate)}`))),
      ...(showsRateLimit ?
              [
                createHorizontalLine(job.rate, {class: 'rate-limit'}),
                createSvgElement(
                    'text', {...rightAlignment, y: TOP_MARGIN - 6},
                    `dashed: rate limit, ${formatRate(job.rate)}`)
              ] :
              []),
      createSvgElement('text', {x: 0, y: TOP_MARGIN - 6}, formatRate(axisMaximum)),
      createSvgElement('text', {x: 0, y: HEIGHT - 4}, formatTimestamp(from)),
      createSvgElement('text', {...rightAlignment, y: HEIGHT - 4}, formatTimestamp(to)))];
}
