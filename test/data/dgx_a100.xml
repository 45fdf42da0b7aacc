<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0xffff" complete_cpuset="0xffff" nodeset="0xff" complete_nodeset="0xff" allowed_cpuset="0xffff" allowed_nodeset="0xff">
    <info name="Description" value="Written after the DGX A100, with fewer cores: two sockets of four NUMA nodes, and pairs of GPUs on nodes 3, 1, 7 and 5"/>
    <object type="Package" os_index="0" cpuset="0xff" complete_cpuset="0xff" nodeset="0xf" complete_nodeset="0xf">
      <object type="Group" os_index="0" cpuset="0x3" complete_cpuset="0x3" nodeset="0x1" complete_nodeset="0x1">
        <object type="NUMANode" os_index="0" cpuset="0x3" complete_cpuset="0x3" nodeset="0x1" complete_nodeset="0x1"/>
        <object type="PU" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"/>
        <object type="PU" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x1" complete_nodeset="0x1"/>
      </object>
      <object type="Group" os_index="1" cpuset="0xc" complete_cpuset="0xc" nodeset="0x2" complete_nodeset="0x2">
        <object type="NUMANode" os_index="1" cpuset="0xc" complete_cpuset="0xc" nodeset="0x2" complete_nodeset="0x2"/>
        <object type="PU" os_index="2" cpuset="0x4" complete_cpuset="0x4" nodeset="0x2" complete_nodeset="0x2"/>
        <object type="PU" os_index="3" cpuset="0x8" complete_cpuset="0x8" nodeset="0x2" complete_nodeset="0x2"/>
        <object type="PCIDev" pci_busid="0000:12:00.0" pci_type="0302 [10de:20b0] [10de:134f] a1"/>
        <object type="PCIDev" pci_busid="0000:13:00.0" pci_type="0302 [10de:20b0] [10de:134f] a1"/>
      </object>
      <object type="Group" os_index="2" cpuset="0x30" complete_cpuset="0x30" nodeset="0x4" complete_nodeset="0x4">
        <object type="NUMANode" os_index="2" cpuset="0x30" complete_cpuset="0x30" nodeset="0x4" complete_nodeset="0x4"/>
        <object type="PU" os_index="4" cpuset="0x10" complete_cpuset="0x10" nodeset="0x4" complete_nodeset="0x4"/>
        <object type="PU" os_index="5" cpuset="0x20" complete_cpuset="0x20" nodeset="0x4" complete_nodeset="0x4"/>
      </object>
      <object type="Group" os_index="3" cpuset="0xc0" complete_cpuset="0xc0" nodeset="0x8" complete_nodeset="0x8">
        <object type="NUMANode" os_index="3" cpuset="0xc0" complete_cpuset="0xc0" nodeset="0x8" complete_nodeset="0x8"/>
        <object type="PU" os_index="6" cpuset="0x40" complete_cpuset="0x40" nodeset="0x8" complete_nodeset="0x8"/>
        <object type="PU" os_index="7" cpuset="0x80" complete_cpuset="0x80" nodeset="0x8" complete_nodeset="0x8"/>
        <object type="PCIDev" pci_busid="0000:10:00.0" pci_type="0302 [10de:20b0] [10de:134f] a1"/>
        <object type="PCIDev" pci_busid="0000:11:00.0" pci_type="0302 [10de:20b0] [10de:134f] a1"/>
      </object>
    </object>
    <object type="Package" os_index="1" cpuset="0xff00" complete_cpuset="0xff00" nodeset="0xf0" complete_nodeset="0xf0">
      <object type="Group" os_index="4" cpuset="0x300" complete_cpuset="0x300" nodeset="0x10" complete_nodeset="0x10">
        <object type="NUMANode" os_index="4" cpuset="0x300" complete_cpuset="0x300" nodeset="0x10" complete_nodeset="0x10"/>
        <object type="PU" os_index="8" cpuset="0x100" complete_cpuset="0x100" nodeset="0x10" complete_nodeset="0x10"/>
        <object type="PU" os_index="9" cpuset="0x200" complete_cpuset="0x200" nodeset="0x10" complete_nodeset="0x10"/>
      </object>
      <object type="Group" os_index="5" cpuset="0xc00" complete_cpuset="0xc00" nodeset="0x20" complete_nodeset="0x20">
        <object type="NUMANode" os_index="5" cpuset="0xc00" complete_cpuset="0xc00" nodeset="0x20" complete_nodeset="0x20"/>
        <object type="PU" os_index="10" cpuset="0x400" complete_cpuset="0x400" nodeset="0x20" complete_nodeset="0x20"/>
        <object type="PU" os_index="11" cpuset="0x800" complete_cpuset="0x800" nodeset="0x20" complete_nodeset="0x20"/>
        <object type="PCIDev" pci_busid="0000:16:00.0" pci_type="0302 [10de:20b0] [10de:134f] a1"/>
        <object type="PCIDev" pci_busid="0000:17:00.0" pci_type="0302 [10de:20b0] [10de:134f] a1"/>
      </object>
      <object type="Group" os_index="6" cpuset="0x3000" complete_cpuset="0x3000" nodeset="0x40" complete_nodeset="0x40">
        <object type="NUMANode" os_index="6" cpuset="0x3000" complete_cpuset="0x3000" nodeset="0x40" complete_nodeset="0x40"/>
        <object type="PU" os_index="12" cpuset="0x1000" complete_cpuset="0x1000" nodeset="0x40" complete_nodeset="0x40"/>
        <object type="PU" os_index="13" cpuset="0x2000" complete_cpuset="0x2000" nodeset="0x40" complete_nodeset="0x40"/>
      </object>
      <object type="Group" os_index="7" cpuset="0xc000" complete_cpuset="0xc000" nodeset="0x80" complete_nodeset="0x80">
        <object type="NUMANode" os_index="7" cpuset="0xc000" complete_cpuset="0xc000" nodeset="0x80" complete_nodeset="0x80"/>
        <object type="PU" os_index="14" cpuset="0x4000" complete_cpuset="0x4000" nodeset="0x80" complete_nodeset="0x80"/>
        <object type="PU" os_index="15" cpuset="0x8000" complete_cpuset="0x8000" nodeset="0x80" complete_nodeset="0x80"/>
        <object type="PCIDev" pci_busid="0000:14:00.0" pci_type="0302 [10de:20b0] [10de:134f] a1"/>
        <object type="PCIDev" pci_busid="0000:15:00.0" pci_type="0302 [10de:20b0] [10de:134f] a1"/>
      </object>
    </object>
  </object>
</topology>
