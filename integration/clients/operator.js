// Usage: node operator.js HOST:PORT
//
// Prints the answer to GET_VERSION and then the operator API's events, one a
// line, as @dcos/mesos-client delivers them.
"use strict";

Object.assign(globalThis, { XMLHttpRequest: require("./xhr.js") });
const { request, stream } = require("@dcos/mesos-client");

const url = `http://${process.argv[2]}/api/v1`;

/** @param {string} record */
function print(record) {
  console.log(JSON.stringify(JSON.parse(record)));
}

/** @param {object} failure */
function fail(failure) {
  console.error(failure);
  process.exit(1);
}

request({ type: "GET_VERSION" }, url).subscribe((answer) => {
  print(answer);
  stream({ type: "SUBSCRIBE" }, url).subscribe(print, fail);
}, fail);
