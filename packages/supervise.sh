# Runs a test gateway for the Python and Node.js helpers: sh supervise.sh FOLDER COMMAND...
#
# A line on standard input stops the gateway and removes the folder. So does the end of standard input, which is
# how a test runner that was killed leaves nothing behind. Start this as the leader of a new process group: it
# signals its whole group, because a process id could be another's by the time it is used.

folder=$1
shift
TMPDIR=$folder "$@" </dev/null 2>"$folder/log" &
gateway=$!

# With only the gateway holding standard output, the helper sees it end if the gateway fails to start.
exec >/dev/null 2>&1
trap '' HUP INT TERM
read -r _

# SIGTERM lets the gateway save what --record has counted. It gets about ten seconds.
kill -s TERM 0
polls=0
while kill -0 "$gateway"; do
    polls=$((polls + 1))
    if [ "$polls" -gt 500 ]; then
        rm -rf "$folder"
        kill -s KILL 0
    fi
    sleep 0.02
done
rm -rf "$folder"
