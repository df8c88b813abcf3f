/* Keeps a GPU's thread on the GPU's NUMA node. Linux then places the memory that the thread pins there too.
 */
#ifndef FG_RUNTIME_AFFINITY_H
#define FG_RUNTIME_AFFINITY_H

/* Confines the calling thread to those of its cores that are local to a PCI device, given by its folder in
 * sysfs. Returns how many they are. It does nothing, and returns 0, if they are fewer than `min_cores` or
 * the system does not tell. */
int fg_bind_near_device(const char *folder, int min_cores);

#endif
