# An executor that plays each stage of a pipeline: two subtasks, each of which adds a file.
prompt=$(cat)
subtask() { echo "{\"name\": \"$1\", \"prompt\": \"Add $1\", \"executor\": \"team\", \"needs\": [], \"after\": []}"; }
case $prompt in
Plan:*) echo "{\"subtasks\": [$(subtask left), $(subtask right)]}" ;;
Review:*) echo '{"verdict": "approve", "comments": "Fine"}' ;;
Merge:*) echo Merged ;;
left*) echo left | tee left.txt ;;
right*) echo right | tee right.txt ;;
"Act on"*) echo "Followed up" | tee more.txt ;;
*) echo "Not a stage: $prompt" >&2 && exit 1 ;;
esac
