#!/bin/sh
# A node in shell, curl and jq. Its executor "shout" answers with the prompt in capitals.
#
#   TASKYARD_NODE_TOKEN=$(taskyard token create --permission node) examples/curl-node.sh
set -u
url=${TASKYARD_HTTP_URL:-http://127.0.0.1:7421}
: "${TASKYARD_NODE_TOKEN:?make one with: taskyard token create --permission node}"
offer=$(jq -n --arg id "${NODE_ID:-curl-$$}" '{id: $id, kind: "curl", slots: 1, executors: [{name: "shout"}]}')

work() { tr '[:lower:]' '[:upper:]'; }

# call VERB: posts the JSON on stdin with the offer added, and tries again until a gateway answers.
# The token stays out of curl's arguments, which every user of the machine can read.
call() {
	body=$(jq --argjson offer "$offer" '. + {offer: $offer}')
	while reply=$(printf %s "$body" | curl -sS --max-time 40 -w '%{http_code}' -H @/dev/fd/3 \
		-H 'content-type: application/json' --data-binary @- "$url/node/$1" 3<<-END
			x-node-token: $TASKYARD_NODE_TOKEN
		END
	) || :; do
		case $reply in
		*200) printf %s "${reply%???}" && return ;;
		*429 | *000 | *5??) sleep 1 ;;
		*) printf %s "${reply%???}" >&2 && return 1 ;;
		esac
	done
}

echo '{"held": []}' | call register >&2 || exit
while answer=$(echo '{"held": []}' | call poll) || exit; do
	task=$(printf %s "$answer" | jq -c '.assignments[0] // empty')
	[ -n "$task" ] || continue
	# The protocol has a node refuse what it cannot screen or check.
	refusal=$(printf %s "$task" | jq -c '{held: [], results: [{task_id, attempt_token, failure: (
		if .guard then {code: "FAILURE_CODE_GUARD_HELD", message: "This node has no prompt guard"}
		elif .spec.output_schema // "" | length > 0 then {code: "FAILURE_CODE_INVALID_TASK", message: "This node checks no schema"}
		else null end)}]} | select(.results[0].failure)')
	if [ -n "$refusal" ]; then
		printf %s "$refusal" | call result >&2
		continue
	fi
	while sleep 8 && kill -0 $$; do printf %s "$task" | jq '{held: [.attempt_token]}' | call heartbeat; done >/dev/null 2>&1 &
	output=$(printf %s "$task" | jq -j '[.spec.prompt] + .amendments | join("\n\n")' | work)
	status=$?
	kill $!
	{ printf %s "$task"; printf %s "$output" | jq -Rs .; } | jq -s --argjson status $status '{held: [], results: [
		(.[0] | {task_id, attempt_token}) + {result: {output: .[1][:262144]}}
		+ if $status == 0 then {} else {failure: {message: "Exit status \($status)"}} end]}' | call result >&2
done
