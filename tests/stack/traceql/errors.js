// Prints the offsets of the syntax errors in a TraceQL query, as JSON.
import { parser } from "@grafana/lezer-traceql";

const offsets = [];
parser.parse(process.argv[2]).iterate({
  enter(node) {
    if (node.type.isError) offsets.push(node.from);
  },
});
console.log(JSON.stringify(offsets));
