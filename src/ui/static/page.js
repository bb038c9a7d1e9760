// This module polls the API once per second and sends the operator's control requests to it.

import {getElement, renderJob, renderJobList, showMessage} from './view.js';

let selectedJobId = null;  // While it is null, the newest job is selected.
let displayedJobId = null;
let latestRequestId = 0;

const getToken = () => sessionStorage.getItem('token');

// Reads the job ID and the token from the URL fragment, which browsers never send to a server. The
// token is moved to sessionStorage and removed from the address bar.
function readUrlFragment() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  if (parameters.has('job')) selectedJobId = Number(parameters.get('job'));
  if (parameters.has('token')) {
    sessionStorage.setItem('token', parameters.get('token'));
    history.replaceState(null, '', location.pathname);
  }
  getElement('controls').reset();
  showMessage('control-error', '');
}

async function callApi(path, method = 'GET') {
  const headers = getToken() ? {Authorization: `Bearer ${getToken().replace(/[^!-~]/g, '')}`} : {};
  const response = await fetch(`api/${path}`, {method, headers, signal: AbortSignal.timeout(15000)})
                       .catch(
                           () => Promise.reject(
                               new Error('shunt ui did not respond; check that it is running')));
  if (response.status === 401) {
    sessionStorage.removeItem('token');
    throw new Error('Enter the token of "shunt ui" above.');
  }
  const body = await response.json();
  if (!response.ok) throw new Error(body.error);
  return body;
}

async function refreshPage() {
  const requestId = ++latestRequestId;
  let errorMessage = '';
  try {
    const jobList = await callApi('jobs');
    const id = (jobList.jobs.find((job) => job.job === selectedJobId) ?? jobList.jobs[0])?.job;
    const job = id && await callApi(`jobs/${id}`);
    if (requestId !== latestRequestId) return;
    // The selection is pinned, so that a click cannot apply to a job that was created just before
    // it.
    displayedJobId = selectedJobId = id;
    renderJobList(jobList, id);
    renderJob(job, Boolean(getToken()));
  } catch (error) {
    errorMessage = error.message;
  }
  showMessage('poll-error', errorMessage);
  getElement('columns').classList.toggle('stale', errorMessage !== '');
  getElement('unlock').hidden = Boolean(getToken());
}

async function sendControlRequest(action) {
  showMessage('control-error', '');
  try {
    await callApi(`jobs/${displayedJobId}/${action}`, 'POST');
    if (action.startsWith('set')) getElement('controls').reset();
  } catch (error) {
    showMessage('control-error', error.message);
  }
  await refreshPage();
}

getElement('pause').onclick = () => sendControlRequest('pause');
getElement('resume').onclick = () => sendControlRequest('resume');
getElement('controls').onsubmit = (event) => {
  event.preventDefault();
  const formEntries = [...new FormData(event.target)].map(([name, value]) => [name, value.trim()]);
  const changes = formEntries.filter(([, value]) => value);
  if (changes.length === 0)
    showMessage(
        'control-error', 'Enter at least one new limit. A rate limit of 0 means unlimited.');
  else
    sendControlRequest(`set?${new URLSearchParams(changes)}`);
};
getElement('unlock').onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem('token', getElement('token').value);
  event.target.reset();
  showMessage('control-error', '');
  refreshPage();
};
window.onhashchange = () => {
  readUrlFragment();
  refreshPage();
};

readUrlFragment();
for (;;) {
  await refreshPage();
  await new Promise((resolve) => setTimeout(resolve, 1000));
}
