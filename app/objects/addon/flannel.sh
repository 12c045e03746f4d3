# Waits for the range that flanneld has leased, and writes a config with it to $0.
# A node that joins with the config of another network would use that one. Once this one is written, another may build on it.
for other in "${0%/*}"/*.conf "${0%/*}"/*.conflist "${0%/*}"/*.json; do
	if [ ! -e "$0" ] && [ -e "$other" ] && [ "$other" \< "$0" ]; then
		echo "this node has the config of another pod network; remove $other" >&2
		exit 1
	fi
done
until [ -s /run/flannel/subnet.env ]; do sleep 0.1; done
. /run/flannel/subnet.env
ranges= routes=
add() {
	ranges="$ranges${ranges:+, }[{\"subnet\": \"$1\"}]"
	routes="$routes${routes:+, }{\"dst\": \"$2\"}"
}
# flanneld names a range by its first address, and host-local by the one before that.
if [ -n "$FLANNEL_SUBNET" ]; then
	first=${FLANNEL_SUBNET%/*}
	add "${first%.*}.$((${first##*.} - 1))/${FLANNEL_SUBNET#*/}" 0.0.0.0/0
fi
if [ -n "$FLANNEL_IPV6_SUBNET" ]; then
	first=${FLANNEL_IPV6_SUBNET%/*}
	add "${first%:*}:$(printf %x $((0x${first##*:} - 1)))/${FLANNEL_IPV6_SUBNET#*/}" ::/0
fi
cat >"$0.new" <<END
{
  "cniVersion": "1.0.0",
  "name": "slipway-flannel",
  "plugins": [
    {
      "type": "bridge", "bridge": "cni0", "isGateway": true, "forceAddress": true, "hairpinMode": true, "mtu": $FLANNEL_MTU,
      "ipam": {"type": "host-local", "dataDir": "/run/cni/ipam", "ranges": [$ranges], "routes": [$routes]}
    },
    {"type": "portmap", "capabilities": {"portMappings": true}}
  ]
}
END
mv "$0.new" "$0"
