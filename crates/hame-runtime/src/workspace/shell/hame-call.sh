#!/bin/sh
# Asks hame to run a reading tool, and prints the whole result.

fail() {
    echo "hame-call: $1" >&2
    exit 2
}

case $#:$1 in
[12]:[!-]*) ;;
*) fail "usage: hame-call TOOL ['JSON' | -]" ;;
esac

# HAME_CALL names the command's shell, and a descriptor of its own whose other end hame reads.
shell=${HAME_CALL%:*}
bell=/proc/$shell/fd/${HAME_CALL#*:}
[ -p "$bell" ] || bell=/dev/fd/${HAME_CALL#*:}
ended="it works only while the command that started it runs; call the tool directly"
[ -p "$bell" ] || fail "$ended"

file=${0%/*}/$$
[ ! -e "$file.result" ] || rm -f "$file.result"
{
    printf '%s\n' "$1"
    if [ "$2" = - ]; then cat; else printf '%s' "$2"; fi
} >"$file.call" || exit 2
printf '\001%s\n' $$ >>"$bell" || fail "$ended"

pause=0.002 waits=0
until [ -e "$file.result" ]; do
    kill -0 "$shell" 2>/dev/null || fail "$ended"
    sleep $pause 2>/dev/null || sleep 1
    waits=$((waits + 1))
    [ $waits -lt 20 ] || pause=0.05
done

{
    rm -f "$file.call" "$file.result"
    read -r code
    if [ "$code" = 0 ]; then cat; else cat >&2; fi
    exit "$code"
} <"$file.result"
