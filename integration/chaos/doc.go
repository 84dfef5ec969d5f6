// Package chaos puts real reeve processes under a busy load and judges them from outside: by the kernel, by a file that
// tasks append to when they start, and by what the schedulers saw. The build tag chaos has the fault campaign, and the
// tag soak has the churn soak.
package chaos
