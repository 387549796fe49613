[range(40) | {id: ., name: "item \(. * 7919 % 211)", tags: [range(. % 4) | tostring]}]
| (group_by(.tags | length) | map({size: length, first: .[0].name | ascii_upcase})),
  (map(select(.name | test("1[0-9]+")) | .name |= gsub("[0-9]"; "#")) | unique_by(.name)),
  (reduce .[] as $row ({}; .[$row.name] += $row.id) | to_entries | sort_by(-.value) | .[:3]),
  ([paths(type == "string")] | map(@csv, @json, @base64) | length),
  (try (.[0].id | error) catch .), (tojson | fromjson | .[1] | del(.tags) | tostream)
