#!/bin/sh
# Stands in for an agent's tool call: some ordinary work, then two things that the policy denies.
cd "$(dirname "$0")" || exit

echo '$ cat src/prices.csv'
cat src/prices.csv

echo '$ cat db/schema/customers.sql'
cat db/schema/customers.sql

echo '$ curl https://example.invalid'
curl --silent --show-error https://example.invalid

exit 0
