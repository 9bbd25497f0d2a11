import {count, number, svg} from './dom.js';

const height = 220, left = 52, right = 8, top = 26, bottom = 26;

const dayName = (day, parts) => new Date(day).toLocaleDateString('en', {timeZone: 'UTC', ...parts});

function describe(day) {
  const facts = [count(day.rows, 'row')];
  if (day.usual) facts.push(`usually ${number(day.usual)}`);
  if (day.mark) facts.push(day.mark);
  if (day.repeats) facts.push(`came again ${count(day.repeats, 'time')}`);
  return `${dayName(day.day, {weekday: 'long'})} ${day.day}: ${facts.join(', ')}`;
}

// step is a round distance between about four lines.
function step(most) {
  const power = 10 ** Math.floor(Math.log10(most / 4));
  return Math.max(1, power * [1, 2, 5, 10].find(factor => power * factor >= most / 4));
}

// chart draws a bar for each of as many of the latest days as fit.
export function chart(all, width) {
  const days = all.slice(-Math.floor((width - left - right) / 7));
  const most = Math.max(1, ...days.map(day => Math.max(day.rows, day.usual)));
  const slot = Math.min(48, (width - left - right) / days.length), bar = slot * 0.72, floor = height - bottom;
  const y = rows => floor - (floor - top) * rows / most;
  const lines = [];
  for (let rows = 0; rows <= most; rows += step(most)) {
    lines.push(svg('line', {class: 'grid', x1: left, x2: width - right, y1: y(rows), y2: y(rows)}),
      svg('text', {x: left - 8, y: y(rows) + 4, 'text-anchor': 'end'}, rows.toLocaleString('en', {notation: 'compact'})));
  }
  const labelEvery = slot >= 44 ? 1 : 7 * Math.ceil(50 / (7 * slot));
  const bars = days.map((day, i) => {
    const x = left + i * slot + (slot - bar) / 2, middle = x + bar / 2;
    const column = (name, rows) => svg('rect', {class: name, x, width: bar, y: Math.min(y(rows), floor - 2), height: Math.max(2, floor - y(rows)), rx: 2});
    const fromMonday = Date.parse(day.day) / 864e5 + 3;
    return svg('g', {class: `day ${day.mark ?? ''} ${day.repeats ? 'repeated' : ''}`, 'data-day': day.day},
      svg('title', {}, describe(day)),
      svg('rect', {class: 'band', x: left + i * slot, width: slot, y: top - 8, height: floor - top + 8}),
      day.rows > 0 && column('bar', day.rows),
      day.mark === 'missing' && column('hole', day.usual || most / 2),
      day.usual > 0 && day.mark !== 'missing' && svg('line', {class: 'usual', x1: x, x2: x + bar, y1: y(day.usual), y2: y(day.usual)}),
      day.repeats > 0 && svg('text', {class: 'times', x: middle, y: y(Math.max(day.rows, day.usual)) - 8, 'text-anchor': 'middle'}, `×${day.repeats + 1}`),
      fromMonday % labelEvery === 0 && svg('text', {x: Math.min(middle, width - 22), y: height - 7, 'text-anchor': 'middle'}, dayName(day.day, {month: 'short', day: 'numeric'})));
  });
  const odd = days.filter(day => day.repeats || day.mark && day.mark !== 'holiday').map(describe);
  return svg('svg', {viewBox: `0 0 ${width} ${height}`, role: 'img', 'aria-label': ['Rows per data day', ...odd].join('. ')}, lines, bars);
}
