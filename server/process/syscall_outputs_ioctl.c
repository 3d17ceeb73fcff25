/* The outputs of ioctl. The direction and size that a request's number encodes say nothing of the
 * pointers in its structure, and are sometimes wrong, so a request is known only if it is listed.
 */
#include <net/if.h>
#include <net/if_arp.h>
#include <sys/ioctl.h>
#include <sys/time.h>

/* The kernel's headers leave out what the C library's headers have already defined. */
#include <asm/termbits.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <linux/if_tun.h>
#include <linux/kd.h>
#include <linux/nsfs.h>
#include <linux/perf_event.h>
#include <linux/random.h>
#include <linux/rtc.h>
#include <linux/serial.h>
#include <linux/sockios.h>
#include <linux/userfaultfd.h>
#include <linux/vt.h>

#include "server/process/syscall_outputs_internal.h"

#define GETS(request, type) OPTION(request, OBJECT(3, type))
/* The request writes a structure of the encoded size, and nothing through that structure. */
#define ENCODED(request) OPTION(request, BYTES(3, _IOC_SIZE(request)))

/* The first entry that holds a request counts. A request that is newer than the oldest kernel
 * headers that we build with is spelled out. */
static const struct option_output requests[] = {
	/* Terminals, and the requests that they share with other files */
	GETS(TCGETS, struct termios),
	GETS(TIOCGWINSZ, struct winsize),
	GETS(FIONREAD, int),
	GETS(TIOCGPGRP, pid_t),
	GETS(TIOCGSID, pid_t),
	GETS(TCGETA, struct termio),
	GETS(TIOCGLCKTRMIOS, struct termios),
	GETS(TIOCOUTQ, int),
	GETS(TIOCMGET, int),
	GETS(TIOCGSOFTCAR, int),
	GETS(TIOCGETD, int),
	GETS(TIOCGSERIAL, struct serial_struct),
	GETS(TIOCSERGETLSR, int),
	GETS(TIOCGICOUNT, struct serial_icounter_struct),
	GETS(TIOCGRS485, struct serial_rs485),
	GETS(TIOCSRS485, struct serial_rs485),
	GETS(FIOQSIZE, int64_t),
	ENCODED(TCGETS2),
	ENCODED(TIOCGPTN),
	ENCODED(TIOCGDEV),
	ENCODED(TIOCGPKT),
	ENCODED(TIOCGPTLCK),
	ENCODED(TIOCGEXCL),
	ENCODED(TIOCGISO7816),
	ENCODED(TIOCSISO7816),
	OPTION(TIOCLINUX, UNNAMED),
	NO_OUTPUTS(TCSETS, TIOCCBRK),
	NO_OUTPUTS(TCSETS2, TCSETSF2),
	NO_OUTPUTS(FIONCLEX, TIOCSERCONFIG),
	NO_OUTPUT(TIOCSPTLCK),
	NO_OUTPUT(TIOCSIG),
	NO_OUTPUT(TIOCVHANGUP),
	NO_OUTPUT(TIOCGPTPEER),
	NO_OUTPUT(TIOCSLCKTRMIOS),
	NO_OUTPUT(TIOCMIWAIT),

	/* Virtual consoles */
	GETS(KDGKBTYPE, char),
	GETS(KDGETLED, char),
	GETS(KDGKBLED, char),
	GETS(KDGETMODE, int),
	GETS(KDGKBMODE, int),
	GETS(KDGKBMETA, int),
	GETS(KDGKBENT, struct kbentry),
	GETS(VT_OPENQRY, int),
	GETS(VT_GETMODE, struct vt_mode),
	GETS(VT_GETSTATE, struct vt_stat),
	NO_OUTPUTS(KIOCSOUND, KDSETMODE),
	NO_OUTPUTS(KDSKBMODE, KDSKBENT),
	NO_OUTPUTS(KDSKBMETA, KDSKBLED),
	NO_OUTPUTS(VT_SETMODE, VT_RESIZEX),

	/* Sockets and network interfaces */
	GETS(FIOGETOWN, int),
	GETS(SIOCGPGRP, int),
	GETS(SIOCATMARK, int),
	GETS(SIOCOUTQNSD, int),
	GETS(SIOCGSTAMP_OLD, struct timeval),
	GETS(SIOCGSTAMPNS_OLD, struct timespec),
	ENCODED(SIOCGSTAMP_NEW),
	ENCODED(SIOCGSTAMPNS_NEW),
	GETS(SIOCGIFNAME, struct ifreq),
	GETS(SIOCSIFNAME, struct ifreq),
	GETS(SIOCGIFFLAGS, struct ifreq),
	GETS(SIOCGIFADDR, struct ifreq),
	GETS(SIOCGIFDSTADDR, struct ifreq),
	GETS(SIOCGIFBRDADDR, struct ifreq),
	GETS(SIOCGIFNETMASK, struct ifreq),
	GETS(SIOCGIFMETRIC, struct ifreq),
	GETS(SIOCGIFMTU, struct ifreq),
	GETS(SIOCGIFHWADDR, struct ifreq),
	GETS(SIOCGIFSLAVE, struct ifreq),
	GETS(SIOCGIFINDEX, struct ifreq),
	GETS(SIOCGIFPFLAGS, struct ifreq),
	GETS(SIOCGIFTXQLEN, struct ifreq),
	GETS(SIOCGIFMAP, struct ifreq),
	GETS(SIOCGMIIPHY, struct ifreq),
	GETS(SIOCGMIIREG, struct ifreq),
	GETS(SIOCGARP, struct arpreq),
	GETS(TUNSETIFF, struct ifreq),
	GETS(TUNGETIFF, struct ifreq),
	ENCODED(TUNGETFEATURES),
	NO_OUTPUTS(FIOSETOWN, SIOCSPGRP),
	NO_OUTPUTS(SIOCADDRT, SIOCDELRT),
	NO_OUTPUTS(SIOCSIFFLAGS, SIOCSIFHWBROADCAST),
	NO_OUTPUTS(SIOCDARP, SIOCSARP),
	NO_OUTPUTS(SIOCBRADDBR, SIOCBRDELIF),
	NO_OUTPUTS(TUNSETPERSIST, TUNSETGROUP),
	NO_OUTPUT(SIOCSIFTXQLEN),
	NO_OUTPUT(SIOCSIFMAP),
	NO_OUTPUT(SIOCGSKNS),

	/* Files. The requests for flags and versions encode a long, but move an int. */
	GETS(FIGETBSZ, int),
	GETS(FS_IOC_GETFLAGS, int),
	GETS(FS_IOC_GETVERSION, int),
	ENCODED(FS_IOC_FSGETXATTR),
	ENCODED(FS_IOC_GETFSLABEL),
	ENCODED(FS_IOC_GET_ENCRYPTION_KEY_STATUS),
	GETS(FS_IOC_GET_ENCRYPTION_POLICY, struct fscrypt_policy_v1),
	ENCODED(FITRIM),
	ENCODED(_IOR(0x15, 0, char[17])),  /* FS_IOC_GETFSUUID */
	ENCODED(_IOR(0x15, 1, char[129])), /* FS_IOC_GETFSSYSFSPATH */
	NO_OUTPUT(FS_IOC_SETFLAGS),
	NO_OUTPUT(FS_IOC_SETVERSION),
	NO_OUTPUT(FS_IOC_FSSETXATTR),
	NO_OUTPUT(FS_IOC_SETFSLABEL),
	NO_OUTPUT(FICLONE),
	NO_OUTPUT(FICLONERANGE),
	NO_OUTPUTS(FIFREEZE, FITHAW),

	/* Block devices */
	GETS(BLKROGET, int),
	GETS(BLKGETSIZE, long),
	GETS(BLKGETSIZE64, uint64_t),
	GETS(BLKRAGET, long),
	GETS(BLKFRAGET, long),
	GETS(BLKSECTGET, short),
	GETS(BLKSSZGET, int),
	GETS(BLKBSZGET, int),
	{BLKIOMIN, BLKDISCARDZEROES, OBJECT(3, int)},
	GETS(BLKROTATIONAL, short),
	ENCODED(_IOR(0x12, 128, uint64_t)), /* BLKGETDISKSEQ */
	NO_OUTPUTS(BLKROSET, BLKSECTSET),
	NO_OUTPUTS(BLKDISCARD, BLKZEROOUT),
	NO_OUTPUT(BLKBSZSET),

	/* Other descriptors */
	ENCODED(RNDGETENTCNT),
	ENCODED(RTC_RD_TIME),
	GETS(NS_GET_OWNER_UID, uid_t),
	NO_OUTPUTS(NS_GET_USERNS, NS_GET_NSTYPE),
	ENCODED(PERF_EVENT_IOC_ID),
	NO_OUTPUTS(PERF_EVENT_IOC_ENABLE, PERF_EVENT_IOC_RESET),
	NO_OUTPUT(PERF_EVENT_IOC_PERIOD),
	NO_OUTPUT(PERF_EVENT_IOC_SET_OUTPUT),
	NO_OUTPUT(PERF_EVENT_IOC_SET_FILTER),
	OPTION(_IO(UFFDIO, 0), LATER), /* USERFAULTFD_IOC_NEW */
};

/* Without a buffer, the request only stores the length that it needs. */
static void add_interface_list(struct output_query *query, address_t address)
{
	struct ifconf list;
	if (!outputs_delivered(query) || !outputs_read(query, address, &list, sizeof(list)))
		return;
	outputs_add(query, address, sizeof(list.ifc_len));
	outputs_add(query, (address_t)list.ifc_buf, MAX(list.ifc_len, 0));
}

/* The request writes its header back even when it fails. With room for no extent, it only counts
 * the extents. */
static void add_extents(struct output_query *query, address_t address)
{
	struct fiemap map;
	if (!outputs_read(query, address, &map, sizeof(map)))
		return;
	uint64_t count = outputs_faulted(query) ? map.fm_extent_count
						: MIN(map.fm_extent_count, map.fm_mapped_extents);
	outputs_add(query, address, sizeof(map) + count * sizeof(*map.fm_extents));
}

static void add_dedupe_results(struct output_query *query, address_t address)
{
	struct file_dedupe_range range;
	if (outputs_delivered(query) && outputs_read(query, address, &range, sizeof(range)))
		outputs_add(query, address, sizeof(range) + range.dest_count * sizeof(*range.info));
}

void outputs_of_ioctl(struct output_query *query)
{
	uint32_t request = outputs_argument(query, 2);
	address_t address = outputs_argument(query, 3);
	if (request == SIOCGIFCONF)
		add_interface_list(query, address);
	else if (request == FS_IOC_FIEMAP)
		add_extents(query, address);
	else if (request == FIDEDUPERANGE)
		add_dedupe_results(query, address);
	else if (!outputs_apply_option(query, request, requests, ARRAY_SIZE(requests)))
		outputs_unknown(query);
}
