#!/bin/bash
# Install the packages in this folder in place of those that the machine has. Run it as root.
# Its arguments go to apt-get, as in: bash install.sh --yes
set -euo pipefail

refuse() {
	printf '%s\n' "Nothing was installed." "$@" >&2
	exit 1
}

cd "$(dirname "$0")"
[[ $PWD != *[[:space:]]* ]] || refuse "Apt cannot use $PWD, whose name has a space. Move the folder."
sha256sum --check --quiet SHA256SUMS || refuse "The files in $PWD are damaged. Copy them again."

# The packages of this folder, each with its version
declare -A ours
while read -r name version; do
	ours[$name]=$version
	[[ $name =~ ^postgresql-[0-9]+$ ]] && server=$name
done < <(awk '/^Package:/ { name = $2 } /^Version:/ { print name, $2 }' Packages)
version=${ours[$server]}
base=${version%pgs*+pgseries*}

# The PostgreSQL project's rebuilds of the same source sort above us, and so may our older builds.
is_same_source() {
	[[ $1 == "$base".pgdg*+1 ]] || {
		[[ $1 == "$base".pgs*+pgseries* ]] &&
			dpkg --compare-versions "${1##*+pgseries}" le "${version##*+pgseries}"
	}
}

wanted=("$server=$version")
while read -r status source name has; do
	[[ $status == installed && $source == "$server" && -v ours[${name%:*}] ]] || continue
	if dpkg --compare-versions "$has" gt "$version"; then
		is_same_source "$has" || [[ " $* " == *" --allow-downgrades "* ]] ||
			refuse "$name is at $has, which may have fixes that $version lacks." \
				"Build from the source package of that version: pgseries dist --deb --release FILE.dsc"
	fi
	wanted+=("$name=$version")
done < <(dpkg-query --show --showformat '${db:Status-Status} ${source:Package} ${binary:Package} ${Version}\n')

eval "$(apt-config shell sources Dir::Etc::SourceParts/d preferences Dir::Etc::PreferencesParts/d)"
list=${sources:?}pgseries.list
pins=${preferences:?}pgseries

# After a refusal, the next upgrade must not do what this one would not.
before=$(mktemp --directory)
for file in "$list" "$pins"; do
	[[ ! -e $file ]] || cp "$file" "$before"
done
undo() {
	for file in "$list" "$pins"; do
		rm -f "$file"
		[[ ! -e $before/${file##*/} ]] || cp "$before/${file##*/}" "$file"
	done
}
trap 'undo; rm -r "$before"' EXIT

echo "deb [trusted=yes] file:$PWD ./" >"$list"
printf '%s\n' "Explanation: A rebuild of the source that pgseries has patched is no upgrade." \
	"Package: src:$server" "Pin: version $base.pgdg*+1" "Pin-Priority: 50" >"$pins"
apt-get update || echo "Going on without the sources that could not be read." >&2

# The target release has apt take the dependencies from here too, though others are newer.
apt-get install --no-remove --allow-downgrades --target-release o=pgseries "$@" "${wanted[@]}" || {
	echo "If apt wanted to remove an extension, that was built with a newer LLVM than these packages." >&2
	exit 1
}
trap 'rm -r "$before"' EXIT

# apt-cache prints the candidate in the user's language.
next=$(LC_ALL=C apt-cache policy "$server" | awk '/Candidate:/ { print $2 }')
[[ $next == "$version" ]] ||
	echo "The next upgrade will replace these packages with $next. To keep them: apt-mark hold $server"
