#!/bin/sh
# The restore commands of the drills: restore.sh KIND ARCHIVE SPOOL FILE DESTINATION
# SPOOL.calls gets a line when a call begins, and another when it has delivered its file.
kind=$1 source=$2/$4 spool=$3 name=$4 destination=$5
echo "$name" >>"$spool.calls"

case $kind in
lock)
	# Only one server uses this lock, so if it is taken, a killed command has left it behind.
	mkdir "$spool/lock" || exit 1
	trap 'rmdir "$spool/lock"' EXIT
	sleep 0.02
	;;
wait)
	# As for a segment that is on its way.
	case $name in *.history) ;; *) [ -e "$source" ] || sleep 0.1 ;; esac
	;;
esac

[ -e "$source" ] || exit 1
case $kind:$name in
# Or the next restore would choose the same timeline again, and that ends a drill.
move:*.history) cp "$source" "$destination" ;;
move:*) mv "$source" "$destination" ;;
stage:*) cp "$source" "$spool/$name" && sleep 0.02 && mv "$spool/$name" "$destination" ;;
*) cp "$source" "$destination" ;;
esac && echo "$name delivered" >>"$spool.calls"
