// Calls to the server.

export class Unreachable extends Error {}

async function call(path, options) {
  let response, body;
  try {
    response = await fetch(`api/${path}`, options);
    body = await response.text();
  } catch {
    throw new Unreachable("the server does not answer, so that was not done");
  }
  if (response.ok) return JSON.parse(body);
  const cause = response.status < 500 && JSON.parse(body).detail;
  throw new Error(typeof cause === "string" ? cause : `the server failed with status ${response.status}`);
}

export const get = (path) => call(path);

export const post = (path, body = {}) =>
  call(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });

// The server's state, as last heard.
export const known = { state: null };

export const choice = (pile, images) => ({ version: known.state.sorted.version, pile, images });

// The query keeps the browser from showing another run's or another model's picture of the same number.
export const imageAddress = (image, size) =>
  `images/${image}/${size}?${known.state.run}${size === "heat" ? known.state.sorted.version : ""}`;
export const trainingAddress = (number, size) =>
  `training/${number}/${size}?${known.state.run}${known.state.sorted.version}`;
