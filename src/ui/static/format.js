// These functions format values in the same way as the command-line output.

export function formatSize(value, sizeUnit) {
  if (sizeUnit !== 'bytes') return `${formatCount(value)} ${sizeUnit}`;
  const units = ['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB', 'EiB'];
  let unitIndex = 0;
  for (; value >= 1024; ++unitIndex) value /= 1024;
  return `${value.toFixed(unitIndex === 0 ? 0 : 1)} ${units[unitIndex]}`;
}

export const formatCount = (value) => Math.round(value).toLocaleString('en-US');

export function formatDuration(seconds) {
  const totalSeconds = Math.ceil(seconds);
  if (totalSeconds < 60) return `${totalSeconds} s`;
  if (totalSeconds < 3600) return `${Math.floor(totalSeconds / 60)} min ${totalSeconds % 60} s`;
  return `${formatCount(Math.floor(totalSeconds / 3600))} h ${
      Math.floor(totalSeconds / 60) % 60} min`;
}

// Formats `timeMs` in the browser's time zone. The date is omitted if it is the current date.
export function formatTimestamp(timeMs) {
  const text = new Date(timeMs).toLocaleString('sv-SE');
  return text.replace(`${new Date().toLocaleDateString('sv-SE')} `, '');
}
