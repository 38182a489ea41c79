// Reads [{query, variables, data}] and prints what of it GitHub's published schema does not allow.
const { readFileSync } = require("node:fs");
const { isDeepStrictEqual } = require("node:util");

const packages = process.argv[2];
const { buildClientSchema, graphqlSync } = require(`${packages}/graphql`);
const schema = buildClientSchema(require(`${packages}/@octokit/graphql-schema/schema.json`), { assumeValid: true });

// An answer names a type only where the query asks for it.
const USUAL = { Node: "Issue", GitObject: "Commit" };

function faultsOf({ query, variables, data }) {
  const result = graphqlSync({
    schema,
    source: query,
    rootValue: data,
    variableValues: variables,
    fieldResolver: (parent, _, __, { path }) => parent[path.key],
    typeResolver: (value, _, __, type) => value.__typename ?? USUAL[type.name],
  });
  if (result.errors) return result.errors.map((error) => error.message);
  const again = JSON.stringify(result.data);
  return isDeepStrictEqual(JSON.parse(again), data) ? [] : [`The query gives ${again}, not ${JSON.stringify(data)}`];
}

console.log(JSON.stringify(JSON.parse(readFileSync(0, "utf8")).flatMap(faultsOf)));
